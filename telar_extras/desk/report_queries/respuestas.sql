-- What people settled. A lesson is not shown under the node that it happens to be kept on.
SELECT DISTINCT IF(h.clase = 'eleccion', NULL, h.trabajo) AS trabajo, h.fecha, h.quien, h.clase, h.texto FROM (
    SELECT r.nodo AS trabajo, c.fecha, {who} AS quien, c.orden AS clase, LEFT(r.texto, 5000) AS texto
    FROM {changes} STRAIGHT_JOIN aprobacion r ON r.alta = c.id WHERE r.concedida
    UNION
    SELECT r.origen, c.fecha, {who}, c.orden, LEFT(c.motivo, 5000)
    FROM {changes} STRAIGHT_JOIN enlace r FORCE INDEX (baja) ON r.baja = c.id WHERE c.orden = 'desbloquear'
    UNION
    SELECT r.nodo, c.fecha, {who}, IF(d.leccion IS NULL, c.orden, 'eleccion'), LEFT(d.valor, 5000)
    FROM {changes} STRAIGHT_JOIN juicio r ON r.alta = c.id STRAIGHT_JOIN dato d ON d.id = r.por
    WHERE c.orden = 'resolver' AND r.clase <> 'objetado'
) h STRAIGHT_JOIN nodo n ON n.id = h.trabajo
WHERE {kept};
