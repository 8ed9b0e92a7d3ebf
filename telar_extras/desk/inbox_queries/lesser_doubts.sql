-- Of the lesser doubts, those that can be counted without comparing texts: unverified quotes, and empty slots.
SELECT COUNT(*) FROM nodo n FORCE INDEX (estados)
WHERE n.tipo IN ('recurso', 'persona') AND n.estado = 'vigente' AND (
    SELECT COUNT(DISTINCT r.predicado) < IF(n.tipo = 'persona', 1, 3) OR MAX(r.evidencia = 'no_verificada')
    FROM nodo m STRAIGHT_JOIN dato r FORCE INDEX (por_nodo) ON r.nodo = m.id
    WHERE m.raiz = n.id AND r.predicado IN ('acceso', 'uso', 'estado', 'contacto') AND r.baja IS NULL);
