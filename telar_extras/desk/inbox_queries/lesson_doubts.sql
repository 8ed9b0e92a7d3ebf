-- Lessons that an agent disputes, until a person vouches for them; and those that a job put in doubt,
-- or whose job's work is reverted, until anyone does.
SELECT n.raiz AS nodo, d.leccion AS id, c.fecha AS desde, c.sesion, j.clase, j.por AS otra
FROM juicio j FORCE INDEX (por_clase) STRAIGHT_JOIN dato d ON d.id = j.dato
STRAIGHT_JOIN nodo n ON n.id = d.nodo STRAIGHT_JOIN cambio c ON c.id = j.alta
WHERE j.clase IN ('objetado', 'en_duda', 'revertida') AND {stands} AND (j.por IS NULL OR {other_stands}) AND NOT {answered}
    AND (j.clase <> 'revertida' OR EXISTS (SELECT 1 FROM marca WHERE nodo = c.trabajo AND clase = 'revertido' AND baja IS NULL))
    AND (j.clase = 'objetado' OR NOT EXISTS (
        SELECT 1 FROM dato v LEFT JOIN juicio k IGNORE INDEX (por_clase) ON k.dato = v.id AND k.clase = 'confirmado'
        WHERE v.leccion = d.leccion AND COALESCE(k.alta, v.alta) > j.alta))
ORDER BY j.id DESC LIMIT {most};
