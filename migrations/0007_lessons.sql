ALTER TABLE nodo ADD COLUMN origen_fecha DATETIME(6) NULL;
ALTER TABLE marca ADD KEY abiertas (clase, baja);
