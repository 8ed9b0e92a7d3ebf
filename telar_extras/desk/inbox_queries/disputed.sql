-- The facts that may be in a contradiction: those of a slot that holds one value and has several, and declared rivals.
SELECT r.id
FROM (
    SELECT n.raiz, r.predicado, r.aspecto
    FROM nodo n FORCE INDEX (estados) STRAIGHT_JOIN dato r FORCE INDEX (por_nodo) ON r.nodo = n.id
    WHERE n.tipo IN ('recurso', 'persona') AND r.predicado <> 'leccion' AND r.baja IS NULL
        AND (r.aspecto <> '' OR r.predicado NOT IN %s)
        AND NOT EXISTS (SELECT 1 FROM juicio j WHERE j.dato = r.id AND j.clase = 'reemplazado' AND j.desde < NOW(6))
    GROUP BY n.raiz, r.predicado, r.aspecto HAVING COUNT(DISTINCT CRC32(r.valor)) > 1
) s
STRAIGHT_JOIN nodo n FORCE INDEX (por_raiz) ON n.raiz = s.raiz
STRAIGHT_JOIN dato r ON r.nodo = n.id AND r.predicado = s.predicado AND r.aspecto = s.aspecto
UNION SELECT id FROM dato FORCE INDEX (por_rival) WHERE contradice IS NOT NULL
UNION SELECT contradice FROM dato FORCE INDEX (por_rival) WHERE contradice IS NOT NULL;
