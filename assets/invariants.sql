-- What always holds. Each query finds the rows that break it, under the problem's name and its remedy.
-- Where the remedy is {repair}, `doctor --reparar` closes those rows. Words in braces are filled in by `invariants`.

-- a node of no known type
-- {by_hand}
SELECT r.id FROM nodo r WHERE tipo NOT IN {node_types};

-- a name that is all digits
-- Rename it with `telar editar NODO --nombre NAME`.
SELECT r.id FROM nodo r WHERE nombre REGEXP '^[0-9]+$';

-- a node without its one present version
-- {from_backup}
SELECT r.id FROM nodo r
WHERE (
    SELECT COUNT(*) = 1 AND MIN(numero) = r.version AND MIN(nombre) = r.nombre
    FROM version WHERE nodo = r.id AND baja IS NULL
) IS NOT TRUE;

-- a version that is not a JSON object
-- {from_backup}
SELECT r.id FROM version r WHERE NOT JSON_VALID(cuerpo) OR cuerpo NOT LIKE '{{%';

-- a merge that points nowhere, or was never made
-- {by_hand}
SELECT r.id FROM nodo r
WHERE (raiz <> id) <> EXISTS (SELECT 1 FROM marca WHERE nodo = r.id AND baja IS NULL AND clase = 'fusionado')
    OR NOT EXISTS (SELECT 1 FROM nodo WHERE id = r.raiz AND raiz = id AND tipo = r.tipo);

-- a state that no change gave
-- {by_hand}
SELECT r.id FROM nodo r
WHERE IF(
    tipo = 'trabajo',
    (cerrado IS NOT NULL)
        <> EXISTS (SELECT 1 FROM marca WHERE nodo = r.id AND baja IS NULL AND clase IN ('cerrado', 'descartado'))
    OR descartado <> EXISTS (SELECT 1 FROM marca WHERE nodo = r.id AND baja IS NULL AND clase = 'descartado'),
    libre OR estado <> CASE
        WHEN raiz <> id THEN 'fusionado'
        WHEN EXISTS (SELECT 1 FROM marca WHERE nodo = r.id AND baja IS NULL AND clase = 'retirado') THEN 'retirado'
        WHEN EXISTS (SELECT 1 FROM marca WHERE nodo = r.id AND baja IS NULL AND clase = 'archivado') THEN 'archivado'
        ELSE 'vigente'
    END
);

-- a job closed without a result
-- Add it with `telar log resultado "…" --en TRABAJO --como PERSONA`.
SELECT r.id FROM nodo r
WHERE cerrado IS NOT NULL
    AND EXISTS (
        SELECT 1 FROM marca m JOIN cambio c ON c.id = m.alta
        WHERE m.nodo = r.id AND c.orden <> 'importar' AND m.clase = 'cerrado'
    )
    AND NOT EXISTS (SELECT 1 FROM linea WHERE nodo = r.id AND tipo = 'resultado' AND TRIM(texto) <> '');

-- a job that was reserved and is still new
-- {by_hand}
SELECT r.id FROM nodo r WHERE sin_empezar AND EXISTS (SELECT 1 FROM reserva WHERE nodo = r.id);

-- a link that the design does not allow
-- {repair}
SELECT r.id FROM enlace r
WHERE baja IS NULL AND (
    CONCAT_WS(' ', (SELECT tipo FROM nodo WHERE id = r.origen), r.relacion, (SELECT tipo FROM nodo WHERE id = r.destino))
        NOT IN {pairings}
    OR origen = destino
    OR de_trabajo <> ((SELECT tipo FROM nodo WHERE id = r.origen) = 'trabajo')
);

-- a link made twice
-- {repair}
SELECT r.id FROM enlace r
WHERE baja IS NULL AND EXISTS (
    SELECT 1 FROM enlace o FORCE INDEX (sale)
    WHERE o.origen = r.origen AND o.relacion = r.relacion AND o.baja IS NULL AND o.destino = r.destino AND o.id < r.id
);

-- a log line of no known type, or blank
-- {from_backup}
SELECT r.id FROM linea r WHERE tipo NOT IN {line_types} OR texto = '' OR (auto AND tipo <> 'accion');

-- a lease on what is no open job
-- {repair}
SELECT r.id FROM reserva r
WHERE baja IS NULL AND (SELECT tipo <> 'trabajo' OR cerrado IS NOT NULL FROM nodo WHERE id = r.nodo);

-- a job with two holders
-- {repair}
SELECT r.id FROM reserva r
WHERE baja IS NULL AND EXISTS (SELECT 1 FROM reserva o WHERE o.nodo = r.nodo AND o.id > r.id);

-- a sesion with two jobs
-- {repair}
SELECT r.id FROM reserva r
WHERE baja IS NULL AND hasta > NOW(6) AND EXISTS (SELECT 1 FROM reserva o WHERE o.sesion = r.sesion AND o.id > r.id);

-- a fact outside the vocabulary, or that ends before it begins
-- {repair}
SELECT r.id FROM dato r
WHERE baja IS NULL AND (
    hasta <= desde
    OR evidencia NOT IN {evidence}
    OR (
        CONCAT(predicado, '/', aspecto) NOT IN {slots}
        AND NOT EXISTS (SELECT 1 FROM vocablo v WHERE v.predicado = r.predicado AND v.aspecto = r.aspecto)
    )
);

-- a secret with two present versions
-- {repair}
SELECT r.id FROM secreto r
WHERE baja IS NULL AND EXISTS (SELECT 1 FROM secreto o WHERE o.clave = r.clave AND o.version > r.version);

-- a change by a job or person that does not exist
-- {from_backup}
SELECT r.id FROM cambio r
WHERE (trabajo IS NOT NULL AND (SELECT id FROM nodo WHERE id = r.trabajo) IS NULL)
    OR (persona IS NOT NULL AND (SELECT id FROM nodo WHERE id = r.persona) IS NULL);
