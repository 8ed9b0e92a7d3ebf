ALTER TABLE nodo ADD COLUMN origen_fecha DATETIME(6) NULL;
ALTER TABLE marca ADD KEY abiertas (clase, baja);
ALTER TABLE marca ADD COLUMN por BIGINT NULL;
ALTER TABLE nodo ADD COLUMN repo VARCHAR(32) NULL;
ALTER TABLE repositorio ADD COLUMN nombre VARCHAR(200) NULL;
ALTER TABLE lugar ADD KEY por_repo (repo, clase);
ALTER TABLE dato ADD COLUMN leccion BIGINT NULL, ADD COLUMN repo VARCHAR(32) NULL, ADD COLUMN esencia CHAR(32) NULL,
    ADD KEY por_leccion (leccion, repo, baja), ADD KEY por_esencia (esencia);
ALTER TABLE juicio ADD COLUMN texto TEXT NULL, ADD KEY por_clase (clase);
ALTER TABLE mostrado ADD COLUMN oyente CHAR(32) NOT NULL DEFAULT '', ADD KEY por_oyente (oyente, fecha);

CREATE TABLE pareja (
    leccion BIGINT NOT NULL,
    clase VARCHAR(16) NOT NULL,
    otra BIGINT NOT NULL,
    alta BIGINT NOT NULL,
    PRIMARY KEY (leccion, clase, otra, alta),
    KEY por_otra (otra),
    KEY por_clase (clase)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

CREATE TABLE parada (
    leccion BIGINT NOT NULL,
    fecha DATETIME(6) NOT NULL,
    oyente CHAR(32) NOT NULL,
    desenlace TINYINT NOT NULL,
    reserva BIGINT NOT NULL,
    forma CHAR(32) NOT NULL,
    llamada CHAR(32) NOT NULL,
    PRIMARY KEY (leccion, fecha, oyente, desenlace),
    KEY por_reserva (reserva)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

CREATE TABLE fallo (
    numero BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    repo VARCHAR(32) NOT NULL,
    maquina VARCHAR(200) NOT NULL,
    clave CHAR(32) NOT NULL,
    estado VARCHAR(16) NOT NULL,
    fecha DATETIME(6) NOT NULL,
    cuerpo TEXT NOT NULL,
    UNIQUE KEY unico (repo, maquina, clave),
    KEY por_estado (repo, maquina, estado, fecha)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
