import pytest

import evalpin
from support import SCORES_WORKFLOW, scores


@pytest.fixture
def run_scores(project, store):
    """Runs a workflow whose result is the given numbers of cases, with more lines for its file."""

    def run(passed=0, failed=0, missing=0, *, more="", **options):
        project.write(
            {"evalpin.yaml": SCORES_WORKFLOW + more, "scores.jsonl": scores(passed, failed, missing)}
        )
        return evalpin.run(store, **options)

    return run
