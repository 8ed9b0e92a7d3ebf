-- What needs a person, but for contradictions: its kind, its node, its own record, since when, its text, whom it is
-- for, whose it was, and how many times.
SELECT IF(a.id IS NULL, 'pregunta', 'aprobacion') AS tipo, n.id AS nodo, COALESCE(a.id, e.id) AS id,
    c.fecha AS desde, COALESCE(a.texto, c.motivo) AS texto, p.raiz AS persona, c.sesion, NULL AS veces
FROM nodo p FORCE INDEX (estados)
STRAIGHT_JOIN enlace e FORCE INDEX (llega) ON e.destino = p.id AND e.relacion = 'bloqueado_por' AND e.baja IS NULL
STRAIGHT_JOIN nodo n ON n.id = e.origen
LEFT JOIN aprobacion a ON a.nodo = n.id AND a.baja IS NULL AND NOT a.concedida
    AND (SELECT raiz FROM nodo WHERE id = a.persona) = p.raiz
JOIN cambio c ON c.id = COALESCE(a.alta, e.alta)
WHERE p.tipo = 'persona' AND n.cerrado IS NULL

-- Leases that lapsed, or whose holder has gone quiet.
UNION ALL
SELECT IF(hasta > %(now)s, 'callada', 'caducada'), nodo, id, IF(hasta > %(now)s, visto, hasta), NULL, NULL, sesion, NULL
FROM reserva FORCE INDEX (abiertas)
WHERE baja IS NULL AND (hasta <= %(now)s OR visto < %(quiet)s)

-- Given back or let lapse, since a person last wrote on it. To wait for someone is not to give up. A shift
-- tries a job only twice, so that is enough.
UNION ALL
SELECT 'devuelto', k.nodo, r.id, c.fecha, c.motivo, NULL, r.sesion, k.veces
FROM (
    SELECT n.id AS nodo, MAX(r.id) AS reserva, COUNT(*) AS veces
    FROM nodo n FORCE INDEX (estados) STRAIGHT_JOIN reserva r ON r.nodo = n.id STRAIGHT_JOIN cambio c ON c.id = r.baja
    WHERE n.tipo = 'trabajo' AND n.estado = 'abierto' AND (n.no_antes IS NULL OR n.no_antes <= %(now)s)
        AND c.orden IN ('soltar', 'gancho', 'reservar', 'turno')
        AND NOT EXISTS (SELECT 1 FROM marca FORCE INDEX (por_ref) WHERE clase = 'sin_culpa' AND ref = r.id)
        AND NOT EXISTS (
            SELECT 1 FROM linea l JOIN cambio w ON w.id = l.alta
            WHERE l.nodo = n.id AND l.tipo = 'encargo' AND l.alta > r.baja AND w.persona IS NOT NULL)
    GROUP BY n.id HAVING COUNT(*) >= %(often)s OR SUM(c.orden = 'turno') >= 2
) k STRAIGHT_JOIN reserva r ON r.id = k.reserva STRAIGHT_JOIN cambio c ON c.id = r.baja

-- Quick jobs whose agent has ended.
UNION ALL
SELECT 'dejado', r.nodo, r.id, c.fecha, c.motivo, NULL, r.sesion, NULL
FROM marca m FORCE INDEX (abiertas)
STRAIGHT_JOIN reserva r ON r.id = (SELECT MAX(id) FROM reserva WHERE nodo = m.nodo)
STRAIGHT_JOIN cambio c ON c.id = r.baja
WHERE m.clase = 'propio' AND m.baja IS NULL

-- The last run of a measure that is still in force. It keeps one id for as long as it fails.
UNION ALL
SELECT 'medida', n.id, m.regla * 1000 + m.puesto, l.fecha, l.texto, NULL, l.sesion, NULL
FROM nodo n FORCE INDEX (estados) STRAIGHT_JOIN medicion m ON m.nodo = n.id AND m.baja IS NULL AND NOT m.pasa
STRAIGHT_JOIN nodo g ON g.id = m.regla AND g.version = m.version AND g.estado = 'vigente'
STRAIGHT_JOIN linea l ON l.id = m.linea
WHERE n.tipo = 'trabajo' AND n.estado IN ('abierto', 'bloqueado') AND NOT EXISTS (
    SELECT 1 FROM medicion x WHERE x.nodo = m.nodo AND x.regla = m.regla AND x.puesto = m.puesto AND x.id > m.id)

-- Parents whose parts are all closed.
UNION ALL
SELECT 'completo', n.id, n.id, COALESCE(n.legado, n.creado), NULL, NULL, NULL, NULL
FROM nodo n FORCE INDEX (padres)
WHERE n.partes_abiertas = 0 AND n.libre AND (n.no_antes IS NULL OR n.no_antes <= %(now)s)
    AND NOT EXISTS (SELECT 1 FROM reserva WHERE nodo = n.id AND baja IS NULL)

-- Overdue reminders.
UNION ALL
SELECT 'aviso', n.raiz, r.id, r.fecha, r.texto, IF(n.tipo = 'persona', n.raiz, NULL), NULL, NULL
FROM aviso r FORCE INDEX (abiertos) STRAIGHT_JOIN nodo n ON n.id = r.nodo
WHERE r.baja IS NULL AND r.fecha < %(now)s;
