-- What went wrong. Of the runs of one measure that failed, the last. To wait for something outside is no setback.
SELECT h.* FROM (
    SELECT l.nodo AS trabajo, l.fecha, l.sesion AS quien, 'verificar' AS clase, LEFT(l.texto, 5000) AS texto
    FROM (
        SELECT MAX(m.linea) AS id FROM {changes} STRAIGHT_JOIN medicion m ON m.alta = c.id
        WHERE NOT m.pasa GROUP BY m.nodo, m.regla, m.puesto
    ) k STRAIGHT_JOIN linea l ON l.id = k.id
    UNION ALL
    SELECT r.nodo, c.fecha, {who}, c.orden, LEFT(c.motivo, 5000)
    FROM {changes} STRAIGHT_JOIN reserva r ON r.baja = c.id
    WHERE c.orden IN ('soltar', 'gancho', 'turno', 'bloquear') AND r.hasta > c.fecha
        AND NOT EXISTS (SELECT 1 FROM marca WHERE nodo = r.nodo AND clase = 'espera' AND alta = c.id)
    UNION ALL
    SELECT r.nodo, r.hasta, r.sesion, 'caducada', NULL
    FROM reserva r LEFT JOIN cambio c ON c.id = r.baja
    WHERE (r.baja IS NULL OR r.baja > %(after)s) AND r.hasta BETWEEN %(since)s AND COALESCE(c.fecha, %(now)s)
    UNION ALL
    SELECT DISTINCT r.nodo, c.fecha, {who}, c.orden, LEFT(c.motivo, 5000)
    FROM {changes} STRAIGHT_JOIN aprobacion r ON r.baja = c.id WHERE c.orden = 'rechazar'
    UNION ALL
    SELECT DISTINCT r.nodo, c.fecha, {who}, c.orden, LEFT(c.motivo, 5000)
    FROM {changes} STRAIGHT_JOIN marca r FORCE INDEX (baja) ON r.baja = c.id
    WHERE c.orden = 'reabrir' AND r.clase IN ('cerrado', 'descartado')
) h STRAIGHT_JOIN nodo n ON n.id = h.trabajo
WHERE {kept};
