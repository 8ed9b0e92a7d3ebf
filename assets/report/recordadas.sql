-- How often each lesson was shown, in each way.
SELECT d.id, d.nodo, LEFT(d.valor, 5000) AS texto, k.clase, k.veces,
    d.baja IS NULL AND NOT EXISTS (SELECT 1 FROM juicio j WHERE j.dato = d.id AND j.clase <> 'confirmado') AS vigente
FROM (
    SELECT m.dato, m.clase, COUNT(*) AS veces
    FROM reserva r STRAIGHT_JOIN nodo n ON n.id = r.nodo STRAIGHT_JOIN mostrado m ON m.reserva = r.id
    WHERE (r.baja IS NULL OR r.baja > %(after)s) AND m.fecha >= %(since)s AND m.dato IS NOT NULL AND {kept}
    GROUP BY m.dato, m.clase
) k STRAIGHT_JOIN dato d ON d.id = k.dato
ORDER BY d.id;
