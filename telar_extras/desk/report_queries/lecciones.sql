-- Each new lesson that still stands. One that was only said again, or brought back, is not new.
SELECT DISTINCT c.trabajo, c.fecha, {who} AS quien, 'leccion' AS clase, LEFT(r.valor, 5000) AS texto
FROM {changes} STRAIGHT_JOIN dato r FORCE INDEX (alta) ON r.alta = c.id
STRAIGHT_JOIN nodo n ON n.id = COALESCE(c.trabajo, r.nodo)
WHERE r.predicado = 'leccion' AND r.id = r.leccion AND {stands} AND {kept};
