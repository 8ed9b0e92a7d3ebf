-- What closed, and is closed still.
SELECT n.id AS trabajo, c.fecha, {who} AS quien, r.clase,
    IF(r.clase = 'descartado', c.motivo, (
        SELECT LEFT(texto, 5000) FROM linea WHERE nodo = n.id AND tipo = 'resultado' ORDER BY id DESC LIMIT 1)) AS texto
FROM {changes} STRAIGHT_JOIN marca r FORCE INDEX (alta) ON r.alta = c.id
STRAIGHT_JOIN nodo n ON n.id = r.nodo
WHERE r.clase IN ('cerrado', 'descartado') AND r.baja IS NULL AND {kept};
