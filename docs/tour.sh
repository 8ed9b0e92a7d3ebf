#!/usr/bin/env bash
# Two agents go through a day, in a telar of their own that is thrown away at the end.
set -euo pipefail

scratch=$(mktemp -d)
export TELAR_HOME=$scratch/home XDG_STATE_HOME=$scratch/state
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

as owner init

scene "One agent learns something the hard way"
as owner nuevo trabajo "Add a phone column to customers" --nombre phone
as agent-1 reservar phone >/dev/null
as agent-1 cerrar --resultado "Added" --leccion "Use shopctl migrate FILE --online, or the table locks (ERROR 1205)"

scene "Another takes a job that shares no word or link with it, and gets the lesson all the same"
as owner nuevo trabajo "Orders need a gift note" --nombre gift
as agent-2 reservar gift

scene "A lesson learned meanwhile stops its command, once: this is what the hook is asked"
as agent-1 nuevo trabajo "Update the footer year" --nombre footer >/dev/null
as agent-1 reservar footer >/dev/null
as agent-1 cerrar --resultado "Updated" --leccion "Always shopctl publish --region eu; the us edge is gone"
event='{"session_id": "agent-2", "hook_event_name": "PreToolUse", "tool_name": "Bash",
        "tool_input": {"command": "shopctl publish"}}'
refused 2 agent-2 gancho <<<"$event"
as agent-2 gancho <<<"$event"
as agent-2 cerrar --resultado "Published to eu"

scene "The person who runs the agents writes down what there is"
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

scene "One agent looks at a server, another changes it, and the first goes to deploy"
echo "workers 4" >nginx.conf
as owner nuevo trabajo "Tune nginx" --nombre tune --sigue deploy
as agent-1 reservar tune >/dev/null
as agent-1 foto tomar web1 --ruta nginx.conf
printf '\n(meanwhile, someone adds a line to nginx.conf)\n'
echo "deny 203.0.113.7" >>nginx.conf
refused 4 agent-1 foto comprobar web1
as owner nuevo regla "Check the foto just before deploying" --nombre fresh-look --rige deploy --exige foto
as agent-1 reglas
as agent-1 foto tomar web1 --ruta nginx.conf
as agent-1 foto comprobar web1
as agent-1 log verificacion "The home page answers 200"
as agent-1 cerrar --resultado "8 workers; the deny line is kept" --leccion "Others edit nginx.conf by hand"
as owner nuevo trabajo "Add a redirect" --nombre redirect --sigue deploy
as agent-2 reservar redirect
as agent-2 soltar --motivo "The report is more urgent"

scene "A visit count looks good, because half of it is robots"
printf '%s\n' visitor bot visitor bot visitor bot >visits.log
as owner nuevo trabajo "Report the visits" --nombre report
as owner nuevo regla "Count people, not robots" --nombre people --rige report \
    --medida "visits=wc -l < visits.log" --minimo visits=3 \
    --medida "robots=grep -c bot visits.log" --maximo robots=0 \
    --medida "written=test -s report.txt"
as agent-2 reservar report >/dev/null
refused 3 agent-2 cerrar --verificar --resultado "6 visits"
printf '%s\n' visitor visitor visitor >visits.log
echo "3 visits" >report.txt
as agent-2 log decision "Left the robots out, which halves the count"
as agent-2 verificar
as agent-2 cerrar --resultado "3 visits"

scene "Weeks later: why is it like this?"
as owner porque web1
