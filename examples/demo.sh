#!/usr/bin/env bash
# The tour behind `make demo`. It works on copies, and leaves only demo-report.html.
examples=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=examples/steps.sh
source "$examples/steps.sh"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export EVALPIN_STORE=$scratch/store XDG_CONFIG_HOME=$scratch/config

chapter "1. Pin a pytest suite, and run exactly that"
cp -R "$examples/pytest" "$scratch/router"
cd "$scratch/router"
step 0 evalpin lock
step 0 evalpin run --locked

chapter "2. A copy that lost a test case is refused"
cp -R "$scratch/router" "$scratch/drifted"
cd "$scratch/drifted"
edit tests/tickets.csv \$d
step 2 evalpin run --locked

chapter "3. Ask what ran, and why it passed"
step 0 evalpin query "SELECT name, decision, rule, state, reasons FROM runs JOIN rules USING (run_id)"

chapter "4. Delete the project, and replay it from the store"
cd "$scratch"
step 0 rm -r router drifted
step 0 evalpin replay latest

chapter "5. Measure a date parser that is right most of the time, and make that the baseline"
cp -R "$examples/regression" "$scratch/dates"
cd "$scratch/dates"
step 0 evalpin run --no-gate
step 0 evalpin promote latest --as main --reason "the first baseline"

chapter "6. A harmless change passes"
edit dates.py 's/strptime(text,/strptime(text.strip(),/'
step 0 evalpin run

chapter "7. A regression is blocked, although the rate still clears its floor"
edit dates.py 's/"%B %d, %Y", //'
step 1 evalpin run
step 0 evalpin show latest --case "2020-02-04 as February 04, 2020"
step 0 evalpin report -o "$examples/demo-report.html"

chapter "8. Check every object, event, signature and decision"
step 0 evalpin verify

chapter "9. Record a model's answers, stop the model, and replay"
bash "$examples/recorded/demo.sh" "$scratch"

chapter "10. Stop as soon as the answer is known: a harmless change needs a fraction of the 1,000 cases"
cp -R "$examples/sequential" "$scratch/sums"
cd "$scratch/sums"
export EVALPIN_STORE=$scratch/sums-store # The first store has another suite as its baseline.
step 0 evalpin run --full --no-gate
step 0 evalpin promote latest --as main --reason "the first baseline"
edit assistant.py 's/int(left) + int(right)/int(right) + int(left)/'
step 0 evalpin run

chapter "11. So does a regression"
edit assistant.py 's/LIMIT = 950/LIMIT = 800/'
step 1 evalpin run

printf '\n\nThat was all. The report of the blocked change is %s\n' "$examples/demo-report.html"
echo "To try it on a project of your own, see docs/start.md."
