-- The decisions that were logged. One that has been superseded says so.
SELECT n.id AS trabajo, c.fecha, {who} AS quien, 'decision' AS clase,
    CONCAT(COALESCE((SELECT CONCAT('(superseded by L', MAX(por), ') ') FROM marca FORCE INDEX (por_ref)
        WHERE clase = 'reemplazada' AND ref = r.id AND baja IS NULL), ''), LEFT(r.texto, 5000)) AS texto
FROM {changes} STRAIGHT_JOIN linea r FORCE INDEX (alta) ON r.alta = c.id
STRAIGHT_JOIN nodo n ON n.id = r.nodo
WHERE r.tipo = 'decision' AND {kept};
