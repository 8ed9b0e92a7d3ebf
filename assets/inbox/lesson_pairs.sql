-- The latest pairs that a person should see. Near copies can wait for the prune.
SELECT * FROM pareja FORCE INDEX (por_clase) WHERE clase IN ('opuesta', 'cita', 'retirada', 'regla') ORDER BY alta DESC LIMIT 1000;
