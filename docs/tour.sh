#!/usr/bin/env bash
# Two agents go through a day, in a telar of their own that is thrown away at the end.
set -euo pipefail

scratch=$(mktemp -d)
export TELAR_HOME=$scratch/home XDG_STATE_HOME=$scratch/state
unset TELAR_URL TELAR_CLAVE
trap 'telar server stop >/dev/null 2>&1 || true; rm -rf "$scratch"' EXIT
cd "$scratch"

scene() { printf '\n\n━━ %s\n' "$1"; }

# Show a command and run it as the session named first.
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
as owner create job "Add a phone column to customers" --name phone
as agent-1 claim phone >/dev/null
as agent-1 close --result "Added" --lesson "Use shopctl migrate FILE --online, or the table locks (ERROR 1205)"

scene "Another takes a job that shares no word or link with it, and gets the lesson all the same"
as owner create job "Orders need a gift note" --name gift
as agent-2 claim gift

scene "A lesson learned meanwhile stops its command, once: this is what the hook is asked"
as agent-1 create job "Update the footer year" --name footer >/dev/null
as agent-1 claim footer >/dev/null
as agent-1 close --result "Updated" --lesson "Always shopctl publish --region eu; the us edge is gone"
event='{"session_id": "agent-2", "hook_event_name": "PreToolUse", "tool_name": "Bash",
        "tool_input": {"command": "shopctl publish"}}'
refused 2 agent-2 hook <<<"$event"
as agent-2 hook <<<"$event"
as agent-2 close --result "Published to eu"

scene "The person who runs the agents writes down what there is"
as owner create resource "Shop server" --name web1 --access "ssh ops@web1" --state "Debian 12, nginx"
as owner create person "Owner" --contact "owner@example.com" --operates web1
as owner create procedure "Deploy" --uses web1 --step "git pull" --step "Reload nginx" \
    --check "The home page answers 200"
as owner create rule "Never restart during shop hours" --name shop-hours --governs web1 --reason "Carts are lost"
as owner create job "Renew the certificate" --name cert --uses web1 --urgent --request "It expires on Monday"
as owner create job "Release the new checkout" --name checkout --follows deploy --blocked-by cert

scene "Two agents open the same job"
as agent-1 ready
as agent-1 claim cert
refused 4 agent-2 claim cert
refused 3 agent-2 log action "Ran certbot"

scene "A rule arrives in the middle of the job"
as agent-1 log decision "certbot with the DNS challenge, because port 80 is closed"
as owner create rule "Keep the old file before replacing it" --name keep-old
refused 3 agent-1 log action "Replaced the certificate"
as agent-1 rules
as agent-1 log action "Replaced the certificate; the old one is in /etc/ssl/old"
as agent-1 close --result "Valid for 90 days" --lesson "nginx needs a reload to see a new certificate"

scene "The next job on that server is told, unasked, what the first one learned"
as agent-2 claim
refused 3 agent-2 close --result "Released"
as agent-2 log verification "The home page answers 200"
as agent-2 log decision "Released at night, because of shop-hours"
as agent-2 close --result "Released"

scene "One agent looks at a server, another changes it, and the first goes to deploy"
echo "workers 4" >nginx.conf
as owner create job "Tune nginx" --name tune --follows deploy
as agent-1 claim tune >/dev/null
as agent-1 snapshot take web1 --path nginx.conf
printf '\n(meanwhile, someone adds a line to nginx.conf)\n'
echo "deny 203.0.113.7" >>nginx.conf
refused 4 agent-1 snapshot check web1
as owner create rule "Check the snapshot just before deploying" --name fresh-look --governs deploy --demands snapshot
as agent-1 rules
as agent-1 snapshot take web1 --path nginx.conf
as agent-1 snapshot check web1
as agent-1 log verification "The home page answers 200"
as agent-1 close --result "8 workers; the deny line is kept" --lesson "Others edit nginx.conf by hand"
as owner create job "Add a redirect" --name redirect --follows deploy
as agent-2 claim redirect
as agent-2 release --reason "The report is more urgent"

scene "A visit count looks good, because half of it is robots"
printf '%s\n' visitor bot visitor bot visitor bot >visits.log
as owner create job "Report the visits" --name report
as owner create rule "Count people, not robots" --name people --governs report \
    --measure "visits=wc -l < visits.log" --min visits=3 \
    --measure "robots=grep -c bot visits.log" --max robots=0 \
    --measure "written=test -s report.txt"
as agent-2 claim report >/dev/null
refused 3 agent-2 close --verify --result "6 visits"
printf '%s\n' visitor visitor visitor >visits.log
echo "3 visits" >report.txt
as agent-2 log decision "Left the robots out, which halves the count"
as agent-2 verify
as agent-2 close --result "3 visits"

scene "Weeks later: why is it like this?"
as owner why web1
