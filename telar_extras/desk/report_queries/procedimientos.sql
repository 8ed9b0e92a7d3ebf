-- The procedures that were edited by anyone but a person.
SELECT p.id AS trabajo, c.fecha, {who} AS quien, 'editar' AS clase,
    CONCAT_WS(', because: ', CONCAT('now at version ', r.numero), LEFT(c.motivo, 5000)) AS texto
FROM {changes} STRAIGHT_JOIN version r FORCE INDEX (alta) ON r.alta = c.id
STRAIGHT_JOIN nodo p ON p.id = r.nodo LEFT JOIN nodo n ON n.id = c.trabajo
WHERE p.tipo = 'procedimiento' AND r.numero > 1 AND c.persona IS NULL AND {kept};
