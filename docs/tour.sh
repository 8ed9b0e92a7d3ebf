#!/usr/bin/env bash
# Two agents go through a day, in a telar of their own that is thrown away at the end.
set -euo pipefail

scratch=$(mktemp -d)
export TELAR_HOME=$scratch/home
unset TELAR_URL TELAR_CLAVE
trap 'telar servidor parar >/dev/null 2>&1 || true; rm -rf "$scratch"' EXIT
cd "$scratch"

scene() { printf '\n\n━━ %s\n' "$1"; }

# Show a command and run it as the sesion named first.
as() {
    local who=$1 word shown=
    shift
    for word; do [[ $word =~ ^[[:alnum:]_./=:-]+$ ]] && shown+=" $word" || shown+=" \"$word\""; done
    printf '\n%s$ telar%s\n' "$who" "$shown"
    TELAR_SESION=$who telar "$@" 2>&1
}

# The same, for a command that must stop with the exit code given first.
refused() {
    local expected=$1 code=0
    shift
    as "$@" || code=$?
    echo "(exit $code)"
    [ "$code" = "$expected" ]
}

scene "The person who runs the agents writes down what there is"
as owner init
as owner nuevo recurso "Shop server" --nombre web1 --acceso "ssh ops@web1" --estado "Debian 12, nginx"
as owner nuevo persona "Owner" --contacto "owner@example.com" --opera web1
as owner nuevo procedimiento "Deploy" --usa web1 --paso "git pull" --paso "Reload nginx" \
    --comprobacion "The home page answers 200"
as owner nuevo regla "Never restart during shop hours" --nombre shop-hours --rige web1 --motivo "Carts are lost"
as owner nuevo trabajo "Renew the certificate" --nombre cert --usa web1 --urgente --encargo "It expires on Monday"
as owner nuevo trabajo "Release the new checkout" --nombre checkout --sigue deploy --bloqueado-por cert

scene "Two agents open the same job"
as agent-1 cola
as agent-1 reservar cert
refused 4 agent-2 reservar cert
refused 3 agent-2 log accion "Ran certbot"

scene "A rule arrives in the middle of the job"
as agent-1 log decision "certbot with the DNS challenge, because port 80 is closed"
as owner nuevo regla "Keep the old file before replacing it" --nombre keep-old
refused 3 agent-1 log accion "Replaced the certificate"
as agent-1 reglas
as agent-1 log accion "Replaced the certificate; the old one is in /etc/ssl/old"
as agent-1 cerrar --resultado "Valid for 90 days" --leccion "nginx needs a reload to see a new certificate"

scene "The next job on that server is told, unasked, what the first one learned"
as agent-2 reservar
refused 3 agent-2 cerrar --resultado "Released"
as agent-2 log verificacion "The home page answers 200"
as agent-2 log decision "Released at night, because of shop-hours"
as agent-2 cerrar --resultado "Released"

scene "Weeks later: why is it like this?"
as owner porque web1
