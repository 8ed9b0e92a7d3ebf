-- How many open jobs wait on each of some nodes. What holds up a parent from outside holds up its parts (hereda), but
-- one part does not hold up another.
WITH RECURSIVE w (semilla, id, hereda, es_trabajo) AS (
    SELECT raiz, id, tipo <> 'trabajo' OR estado = 'bloqueado', tipo = 'trabajo'
    FROM nodo FORCE INDEX (por_raiz) WHERE raiz IN %s AND cerrado IS NULL
    UNION
    SELECT w.semilla, n.id, 1, e.de_trabajo
    FROM w STRAIGHT_JOIN enlace e FORCE INDEX (llega) ON e.destino = w.id STRAIGHT_JOIN nodo n ON n.id = e.origen
    WHERE e.baja IS NULL AND n.cerrado IS NULL
        AND (e.relacion = 'bloqueado_por' OR (w.hereda AND e.relacion IN ('parte_de', 'sigue', 'usa')))
    UNION
    SELECT w.semilla, n.id, 0, 1
    FROM w STRAIGHT_JOIN enlace e FORCE INDEX (sale) ON e.origen = w.id AND e.relacion = 'parte_de' AND e.baja IS NULL
    STRAIGHT_JOIN nodo n ON n.id = e.destino
    WHERE w.es_trabajo AND n.cerrado IS NULL
)
SELECT semilla, COUNT(DISTINCT id) FROM w WHERE es_trabajo GROUP BY semilla;
