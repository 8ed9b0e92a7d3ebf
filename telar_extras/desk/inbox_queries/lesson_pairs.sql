-- The latest pairs.
SELECT * FROM pareja FORCE INDEX (por_clase) WHERE clase IN ('cita', 'retirada') ORDER BY alta DESC LIMIT 1000;
