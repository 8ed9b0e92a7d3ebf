-- What people settled.
SELECT h.* FROM (
    SELECT r.nodo AS trabajo, c.fecha, {who} AS quien, c.orden AS clase, LEFT(r.texto, 5000) AS texto
    FROM {changes} STRAIGHT_JOIN aprobacion r ON r.alta = c.id WHERE r.concedida
    UNION
    SELECT r.origen, c.fecha, {who}, c.orden, LEFT(c.motivo, 5000)
    FROM {changes} STRAIGHT_JOIN enlace r FORCE INDEX (baja) ON r.baja = c.id WHERE c.orden = 'desbloquear'
    UNION
    SELECT r.nodo, c.fecha, {who}, c.orden, (SELECT LEFT(valor, 5000) FROM dato WHERE id = r.por)
    FROM {changes} STRAIGHT_JOIN juicio r ON r.alta = c.id WHERE c.orden = 'resolver' AND r.por IS NOT NULL
) h STRAIGHT_JOIN nodo n ON n.id = h.trabajo
WHERE {kept};
