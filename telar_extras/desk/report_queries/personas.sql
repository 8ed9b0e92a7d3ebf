-- Who did what.
SELECT quien, COUNT(IF(hizo = 'reserva', 1, NULL)) AS reservados,
    COUNT(IF(hizo = 'cierre', 1, NULL)) AS cerrados,
    COUNT(IF(hizo = 'decision', 1, NULL)) AS decisiones,
    COUNT(IF(hizo = 'leccion', 1, NULL)) AS lecciones
FROM (
    SELECT {who} AS quien, 'reserva' AS hizo, r.nodo, r.nodo AS cosa
        FROM {changes} STRAIGHT_JOIN reserva r ON r.alta = c.id
    UNION SELECT {who}, 'cierre', r.nodo, r.nodo
        FROM {changes} STRAIGHT_JOIN marca r FORCE INDEX (alta) ON r.alta = c.id
        WHERE r.clase IN ('cerrado', 'descartado') AND r.baja IS NULL
    UNION SELECT {who}, IF(r.tipo = 'decision', 'decision', 'otro'), r.nodo, IF(r.tipo = 'decision', r.id, 0)
        FROM {changes} STRAIGHT_JOIN linea r FORCE INDEX (alta) ON r.alta = c.id
        WHERE c.persona IS NOT NULL OR r.tipo = 'decision'
    UNION SELECT {who}, 'leccion', COALESCE(c.trabajo, r.nodo), r.id
        FROM {changes} STRAIGHT_JOIN dato r FORCE INDEX (alta) ON r.alta = c.id
        WHERE r.predicado = 'leccion' AND r.id = r.leccion AND {stands}
) h STRAIGHT_JOIN nodo n ON n.id = h.nodo
WHERE {kept}
GROUP BY quien ORDER BY cerrados DESC, reservados DESC, quien;
