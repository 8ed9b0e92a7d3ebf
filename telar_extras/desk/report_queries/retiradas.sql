-- The lessons that were withdrawn or replaced, each with why, or with what took its place.
SELECT h.* FROM (
    SELECT c.trabajo, c.fecha, {who} AS quien, 'retiro' AS clase,
        CONCAT('#', r.leccion, ' "', LEFT(r.valor, 180), '"', COALESCE(CONCAT(', because: ', LEFT(c.motivo, 1000)), '')) AS texto
    FROM {changes} STRAIGHT_JOIN dato r FORCE INDEX (baja) ON r.baja = c.id
    WHERE r.leccion IS NOT NULL AND NOT EXISTS (SELECT 1 FROM dato back WHERE back.leccion = r.leccion AND back.alta > c.id)
    UNION
    SELECT c.trabajo, c.fecha, {who}, 'reemplazo',
        CONCAT('#', r.leccion, ' "', LEFT(r.valor, 180), '", by #', j.por, ' "', LEFT(o.valor, 1000), '"')
    FROM {changes} STRAIGHT_JOIN juicio j FORCE INDEX (alta) ON j.alta = c.id
    STRAIGHT_JOIN dato r ON r.id = j.dato STRAIGHT_JOIN dato o ON o.id = j.por
    WHERE j.clase IN ('reemplazado', 'descartado') AND r.leccion IS NOT NULL
) h LEFT JOIN nodo n ON n.id = h.trabajo
WHERE {kept};
