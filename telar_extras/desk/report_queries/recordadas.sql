-- How often each lesson was shown.
SELECT d.leccion, COUNT(*)
FROM reserva r STRAIGHT_JOIN nodo n ON n.id = r.nodo STRAIGHT_JOIN mostrado m ON m.reserva = r.id
STRAIGHT_JOIN dato d ON d.id = m.dato
WHERE (r.baja IS NULL OR r.baja > %(after)s) AND m.fecha >= %(since)s AND m.clase IN ('briefing', 'parada', 'edicion', 'nota')
    AND {kept}
GROUP BY d.leccion;
