-- The current schema, for reading. It equals the sum of migrations/, which is what gets applied.

-- One row: the schema version, and the lock that every write takes first.
CREATE TABLE telar (
    id TINYINT NOT NULL PRIMARY KEY,
    esquema INT NOT NULL,
    titular VARCHAR(300) NULL,                -- who holds the lock; never committed
    latido DATETIME(6) NULL                   -- when that one, if it is a bulk command, was last at work
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A change is one command's transaction. Every record names the change that opened it (alta)
-- and, if it can end, the change that closed it (baja). Ids are dealt under the lock, so they
-- follow the order of commits. All times are UTC.
CREATE TABLE cambio (
    id BIGINT NOT NULL PRIMARY KEY,
    fecha DATETIME(6) NOT NULL,
    sesion VARCHAR(200) NOT NULL,
    trabajo BIGINT NULL,
    persona BIGINT NULL,
    orden VARCHAR(40) NOT NULL,
    motivo MEDIUMTEXT NULL,
    KEY por_fecha (fecha),
    KEY por_trabajo (trabajo)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A node's identity, with a copy of its present state so that the queue is one index read.
CREATE TABLE nodo (
    id BIGINT NOT NULL PRIMARY KEY,
    tipo VARCHAR(16) NOT NULL,
    nombre VARCHAR(200) NOT NULL,
    clave CHAR(32) NOT NULL,                  -- digest of the name, without case or accents
    clave_titulo CHAR(32) NOT NULL,           -- the same for the title
    version INT NOT NULL,
    estado VARCHAR(16) NOT NULL,
    raiz BIGINT NOT NULL,                     -- itself, or the node that it was merged into
    general BOOLEAN NOT NULL DEFAULT 0,       -- a rule that governs every job
    prioridad TINYINT NULL,                   -- a job's own, or its parent's
    plazo DATETIME(6) NULL,                   -- likewise its due date; year 9999 sorts "none" last
    no_antes DATETIME(6) NULL,                -- the later of its own and its parents'; year 9999 is parked
    sin_empezar BOOLEAN NOT NULL DEFAULT 1,
    libre BOOLEAN NOT NULL DEFAULT 0,         -- not closed, not blocked, and no open part
    descartado BOOLEAN NOT NULL DEFAULT 0,
    creado DATETIME(6) NOT NULL,
    autor VARCHAR(200) NOT NULL,
    cerrado DATETIME(6) NULL,
    legado DATETIME(6) NULL,                  -- when it, or a part, last left a decision or result
    origen CHAR(32) NULL,                     -- digest of its id in the file it was imported from
    origen_huella CHAR(32) NULL,              -- and of what that file said about it
    alta BIGINT NOT NULL,
    -- What a job is filtered by, its parents' included, between commas: the ids of its parents and of what it uses or
    -- follows, and digests of its tags. With * the links are walked instead. It is derived, and never exported.
    rasgos VARCHAR(600) CHARACTER SET ascii COLLATE ascii_bin NOT NULL DEFAULT '*',
    partes_abiertas BOOLEAN NULL,             -- NULL for a job with no parts; derived too
    origen_fecha DATETIME(6) NULL,            -- when its source last changed it, if the source says
    repo VARCHAR(32) NULL,                    -- the repository of a job, or of an imported rule; empty for everyone's
    UNIQUE KEY por_clave (clave),
    UNIQUE KEY por_origen (origen),
    KEY por_titulo (clave_titulo),
    KEY por_raiz (raiz),
    KEY alta (alta),
    KEY estados (tipo, estado, general, prioridad, rasgos),
    KEY diferidos (no_antes, cerrado, libre, prioridad, rasgos),
    KEY turno (libre, prioridad, plazo, sin_empezar, creado, id, no_antes, rasgos),
    KEY padres (partes_abiertas),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- Everything that `editar` can change. cuerpo is a JSON object.
CREATE TABLE version (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    numero INT NOT NULL,
    nombre VARCHAR(200) NOT NULL,
    titulo TEXT NOT NULL,
    cuerpo MEDIUMTEXT NOT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    UNIQUE KEY por_nodo (nodo, numero),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

CREATE TABLE enlace (
    id BIGINT NOT NULL PRIMARY KEY,
    origen BIGINT NOT NULL,
    de_trabajo BOOLEAN NOT NULL,              -- lets a walk skip the many jobs that used a resource
    relacion VARCHAR(16) NOT NULL,
    destino BIGINT NOT NULL,
    legado DATETIME(6) NULL,                  -- its job's, so that the latest of those is one index read
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    KEY sale (origen, relacion, baja, destino),
    KEY llega (destino, relacion, baja, de_trabajo, legado, origen),
    FOREIGN KEY (origen) REFERENCES nodo (id),
    FOREIGN KEY (destino) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A state that a node enters and may leave: closed, discarded, in review, reverted, retired, merged, archived.
-- ref is the other node, line, lease, reminder or lesson that the state is about, if there is one.
CREATE TABLE marca (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    clase VARCHAR(24) NOT NULL,
    ref BIGINT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    por BIGINT NULL,                          -- for a decision that was superseded, the line that did so
    KEY por_nodo (nodo, clase),
    KEY por_ref (clase, ref),
    KEY abiertas (clase, baja),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- The log. A line has its own date and author because an import keeps those of its source.
CREATE TABLE linea (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    tipo VARCHAR(16) NOT NULL,
    auto BOOLEAN NOT NULL,
    texto MEDIUMTEXT NOT NULL,
    fecha DATETIME(6) NOT NULL,
    sesion VARCHAR(200) NOT NULL,
    alta BIGINT NOT NULL,
    KEY por_nodo (nodo, tipo, auto),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A lease. One that lapsed stays open until its job is taken, given back or closed.
CREATE TABLE reserva (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    sesion VARCHAR(200) NOT NULL,
    agente VARCHAR(200) NULL,
    hasta DATETIME(6) NOT NULL,
    visto DATETIME(6) NOT NULL,
    reglas MEDIUMTEXT NOT NULL,               -- JSON: the version of each rule that was shown
    avisado BIGINT NOT NULL,                  -- the last change that its holder was told about
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    ingles BOOLEAN NOT NULL DEFAULT 0,        -- it was asked for in English, so `log` answers in that
    KEY por_sesion (sesion),
    KEY abiertas (baja, hasta),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- One occurrence of a reminder. Repeats count from ancla, so the 31st survives February.
CREATE TABLE aviso (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    texto MEDIUMTEXT NOT NULL,
    fecha DATETIME(6) NOT NULL,
    cada VARCHAR(8) NULL,
    ancla DATETIME(6) NOT NULL,
    de_bloqueo BOOLEAN NOT NULL,              -- ends by itself when its job is freed
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    KEY abiertos (baja, fecha),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

CREATE TABLE alias (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    texto TEXT NOT NULL,
    clave CHAR(32) NOT NULL,
    alcance VARCHAR(16) NOT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    KEY por_clave (clave),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A source of evidence. Copies, declared or identical, share a familia and count once.
CREATE TABLE fuente (
    id BIGINT NOT NULL PRIMARY KEY,
    nombre VARCHAR(200) NOT NULL,
    clave CHAR(32) NOT NULL,
    autoridad VARCHAR(16) NOT NULL,
    copia_de BIGINT NULL,
    familia BIGINT NOT NULL,
    huella CHAR(32) NOT NULL,
    texto MEDIUMTEXT NOT NULL,
    alta BIGINT NOT NULL,
    UNIQUE KEY por_clave (clave),
    KEY por_huella (huella),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- An assertion. desde and hasta are the world's clock; alta and baja are telar's.
CREATE TABLE dato (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    predicado VARCHAR(40) NOT NULL,
    aspecto VARCHAR(40) NOT NULL,             -- empty for none
    valor MEDIUMTEXT NOT NULL,
    desde DATETIME(6) NULL,
    hasta DATETIME(6) NULL,
    fuente BIGINT NULL,
    cita MEDIUMTEXT NULL,
    evidencia VARCHAR(16) NOT NULL,
    contradice BIGINT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    -- A lesson has a row for each node that it is kept on, and for each time that it is said. These three are a lesson's.
    leccion BIGINT NULL,                      -- its one number: the id of its first row
    repo VARCHAR(32) NULL,                    -- where it was learned; empty for everyone's
    esencia CHAR(32) NULL,                    -- digest of its text, by which a repeat is known; derived
    KEY por_nodo (nodo, predicado),
    KEY novedades (nodo, alta),
    KEY por_rival (contradice),
    KEY por_leccion (leccion, repo, baja),
    KEY por_esencia (esencia),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (fuente) REFERENCES fuente (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- What was learned later about an assertion: it was confirmed, or it lost the period from
-- desde to hasta to the assertion `por`, by replacement or by a person's choice. A lesson may also be
-- disputed (objetado), or put in doubt by a job's work (en_duda) or by the revert of its own job's (revertida).
CREATE TABLE juicio (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    dato BIGINT NOT NULL,
    clase VARCHAR(16) NOT NULL,
    por BIGINT NULL,
    desde DATETIME(6) NULL,
    hasta DATETIME(6) NULL,
    alta BIGINT NOT NULL,
    texto TEXT NULL,                          -- why, if not the reason of its change
    KEY por_clase (clase),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (dato) REFERENCES dato (id),
    FOREIGN KEY (por) REFERENCES dato (id),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- Predicates and aspects that the team added to the built-in ones.
CREATE TABLE vocablo (
    id BIGINT NOT NULL PRIMARY KEY,
    predicado VARCHAR(40) NOT NULL,
    aspecto VARCHAR(40) NOT NULL,
    alta BIGINT NOT NULL,
    UNIQUE KEY unico (predicado, aspecto),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- Which key the vault uses. The key itself is never here.
CREATE TABLE llave (
    id BIGINT NOT NULL PRIMARY KEY,
    huella CHAR(16) NOT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- One version of a secret. cifrado is a 12-byte nonce, then AES-256-GCM's output, with
-- "telar:<clave>:<version>" as its associated data.
CREATE TABLE secreto (
    id BIGINT NOT NULL PRIMARY KEY,
    nombre VARCHAR(200) NOT NULL,
    clave CHAR(32) NOT NULL,                  -- digest of the name, as in nodo
    version INT NOT NULL,
    nodo BIGINT NULL,                         -- the resource that it is tied to
    cifrado MEDIUMBLOB NOT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    UNIQUE KEY por_clave (clave, version),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A request to reveal a secret, granted or not. Its change says who asked, and its reason why not.
CREATE TABLE consulta (
    id BIGINT NOT NULL PRIMARY KEY,
    secreto BIGINT NOT NULL,
    concedida BOOLEAN NOT NULL,
    alta BIGINT NOT NULL,
    FOREIGN KEY (secreto) REFERENCES secreto (id),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A prune. What it archived are the rows of marca that its change opened.
CREATE TABLE poda (
    id BIGINT NOT NULL PRIMARY KEY,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- One run of a rule's measure on a job. tras is the last change before the run began.
CREATE TABLE medicion (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    regla BIGINT NOT NULL,
    version INT NOT NULL,
    puesto INT NOT NULL,                      -- which of that version's measures
    pasa BOOLEAN NOT NULL,
    linea BIGINT NOT NULL,
    tras BIGINT NOT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (regla) REFERENCES nodo (id),
    FOREIGN KEY (linea) REFERENCES linea (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A request for a person's approval of a job, or the approval itself. texto is what was asked for.
CREATE TABLE aprobacion (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    persona BIGINT NOT NULL,
    concedida BOOLEAN NOT NULL,
    texto MEDIUMTEXT NOT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (persona) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A digest of a resource as a job saw it (pasa is NULL), or a later check of that digest.
CREATE TABLE foto (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    trabajo BIGINT NULL,
    cuerpo MEDIUMTEXT NOT NULL,               -- JSON: the path, or the command and its folder
    huella CHAR(64) NULL,
    pasa BOOLEAN NULL,
    tras BIGINT NOT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (trabajo) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A sign by which a git repository is known. Those of one repository share `repo`. By clase, signo is the digest of a first
-- commit (raiz), a remote (remoto), a clone's stamp (clon) or its folder (carpeta); with no clase, of any but a stamp. A row
-- may instead give the recurso that `telar repo` made (recurso), or a repository whose rules this one obeys (pariente).
CREATE TABLE repositorio (
    id BIGINT NOT NULL PRIMARY KEY,
    signo CHAR(32) NOT NULL,
    repo CHAR(32) NOT NULL,
    nodo BIGINT NULL,
    alta BIGINT NOT NULL,
    nombre VARCHAR(200) NULL,                 -- the last part of its address
    clase VARCHAR(16) NOT NULL DEFAULT '',
    baja BIGINT NULL,
    KEY por_signo (signo),
    KEY por_repo (repo),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- Where a lease began (inicio), went on to act (paso), ran its measures (medida), ended (fin), or left
-- changes (cambios).
CREATE TABLE lugar (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    reserva BIGINT NOT NULL,
    clase VARCHAR(16) NOT NULL,
    repo VARCHAR(32) NOT NULL,                -- empty outside a checkout
    cuerpo MEDIUMTEXT NOT NULL,               -- JSON: machine, folder, branch, commit, and what was not committed
    alta BIGINT NOT NULL,
    KEY por_repo (repo, clase),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (reserva) REFERENCES reserva (id),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- Of a job: a file that it changed (fichero) or is likely to (previsto), a commit that it made, or in JSON, the
-- fingerprint of its change (obra).
-- With dato, of a lesson: the file (sobre), glob (patron) or command (cuando) that it is about; a folder outside which
-- it does not hold (ambito); the file that it was imported from (origen), and what a #N meant there (cita); a sign of
-- what it said before it was blanked (tachada); or, in JSON, how the code was when it was last vouched for (ancla).
CREATE TABLE rastro (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    dato BIGINT NULL,
    clase VARCHAR(16) NOT NULL,
    repo VARCHAR(32) NOT NULL,
    valor TEXT NOT NULL,
    dudoso BOOLEAN NOT NULL,                  -- it may be another job's work; or a lesson's file is only inferred
    alta BIGINT NOT NULL,
    KEY por_valor (clase, valor(100)),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (dato) REFERENCES dato (id),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A version of a file of lessons that telar has read or written: on the default branch (rama), or in a checkout (copia).
CREATE TABLE lectura (
    id BIGINT NOT NULL PRIMARY KEY,
    repo VARCHAR(32) NOT NULL,
    ruta TEXT NOT NULL,
    clase VARCHAR(16) NOT NULL,
    cuerpo TEXT NOT NULL,                     -- JSON: its commit, or its checkout
    entradas MEDIUMTEXT NOT NULL,             -- JSON: by a digest of each entry's text, one of its triggers
    huella CHAR(32) NOT NULL,                 -- digest of those
    alta BIGINT NOT NULL,
    KEY por_repo (repo, clase),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- That another telar's export was joined to this one, so that no later export of it adds a row twice.
CREATE TABLE empalme (
    id BIGINT NOT NULL PRIMARY KEY,
    huella CHAR(32) NOT NULL,                 -- digest of that telar's first change
    cuerpo MEDIUMTEXT NOT NULL,               -- JSON: by table, runs of its ids and what they became here
    alta BIGINT NOT NULL,
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- What a lease has been told, so that it is told once. It is no record: reads write it without the
-- lock, and it is not exported. Rows before a lease's last `olvido` no longer count.
CREATE TABLE mostrado (
    reserva BIGINT NOT NULL,
    fecha DATETIME(6) NOT NULL,
    clave CHAR(32) NOT NULL,                  -- digest of what was told
    clase VARCHAR(16) NOT NULL,               -- how: in a briefing, by stopping a call, or after one
    dato BIGINT NULL,                         -- the lesson, if it was one
    oyente CHAR(32) NOT NULL DEFAULT '',      -- digest of the conversation, which knows a lesson from one job to the next
    PRIMARY KEY (reserva, fecha, clave),
    KEY por_oyente (oyente, fecha)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- That a lesson stopped a call, and what its agent did next: a row for each step. Like mostrado, it is no record.
CREATE TABLE parada (
    leccion BIGINT NOT NULL,
    fecha DATETIME(6) NOT NULL,               -- of the stop
    oyente CHAR(32) NOT NULL,
    desenlace TINYINT NOT NULL,               -- see class Sequel; the highest counts
    reserva BIGINT NOT NULL,
    forma CHAR(32) NOT NULL,                  -- digest of what in the call brought the lesson back
    llamada CHAR(32) NOT NULL,                -- and of the whole call
    PRIMARY KEY (leccion, fecha, oyente, desenlace),
    KEY por_reserva (reserva)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- An error that shell calls have met, in one repository on one machine. It is no record either.
CREATE TABLE fallo (
    numero BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    repo VARCHAR(32) NOT NULL,
    maquina VARCHAR(200) NOT NULL,
    clave CHAR(32) NOT NULL,                  -- digest of the error, without its numbers
    estado VARCHAR(16) NOT NULL,              -- visto, repetido, curado or descartado
    fecha DATETIME(6) NOT NULL,               -- when it was last met
    cuerpo TEXT NOT NULL,                     -- JSON: the error, the command, the latest jobs, and what then worked
    UNIQUE KEY unico (repo, maquina, clave),
    KEY por_estado (repo, maquina, estado, fecha)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- Two texts that a person may have to choose between: a lesson, and an older one. It is derived.
CREATE TABLE pareja (
    leccion BIGINT NOT NULL,
    clase VARCHAR(16) NOT NULL,               -- cita or retirada
    otra BIGINT NOT NULL,
    alta BIGINT NOT NULL,                     -- the change that brought the later of the two
    PRIMARY KEY (leccion, clase, otra, alta),
    KEY por_otra (otra),
    KEY por_clase (clase)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- The search index. It is derived: never exported, and rebuilt by `telar doctor --reindexar`.
-- A row holds, for one bucket of term hashes and one block of 4,096 records, a 32-bit
-- little-endian entry per term and record: 20 bits of the hash, then 12 of the record's id.
-- The two classes that a briefing ranks by have more buckets, and blocks of 16,384.
CREATE TABLE indice (
    cubo SMALLINT NOT NULL,
    clase TINYINT NOT NULL,                   -- a node type, facts, log lines, what jobs left, or lessons
    bloque INT NOT NULL,
    claves MEDIUMBLOB NOT NULL,
    PRIMARY KEY (cubo, clase, bloque)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
