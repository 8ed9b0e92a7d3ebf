-- A lesson is kept on each of its job's resources, and told once.
SELECT DISTINCT c.trabajo, c.fecha, {who} AS quien, 'leccion' AS clase, LEFT(r.valor, 5000) AS texto
FROM {changes} STRAIGHT_JOIN dato r FORCE INDEX (alta) ON r.alta = c.id
STRAIGHT_JOIN nodo n ON n.id = COALESCE(c.trabajo, r.nodo)
WHERE r.predicado = 'leccion' AND r.baja IS NULL AND {kept}
    AND NOT EXISTS (SELECT 1 FROM juicio j WHERE j.dato = r.id AND j.clase IN ('reemplazado', 'descartado'));
