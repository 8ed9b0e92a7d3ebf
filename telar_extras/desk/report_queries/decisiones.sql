-- The decisions that were logged.
SELECT n.id AS trabajo, c.fecha, {who} AS quien, 'decision' AS clase,
    LEFT(r.texto, 5000) AS texto, {successor}
FROM {changes} STRAIGHT_JOIN linea r FORCE INDEX (alta) ON r.alta = c.id
STRAIGHT_JOIN nodo n ON n.id = r.nodo
WHERE r.tipo = 'decision' AND {kept};
