"""A pattern of `tape.ignore` that could hide a change of the prompt."""

import pytest

from resume_support import ASK, notices, run, write

WITH_A_DATE = ASK.replace('"content": question', '"content": question + ". Today is 2026-01-15. Be kind."')
GREEDY = {"tape": {"ignore": [{"pattern": "Today is .*"}]}}


def test_a_later_gate_still_tells_of_answers_to_another_prompt(project, meter):
    write(project, meter, "command", WITH_A_DATE, GREEDY)
    run(project)
    write(project, meter, "command", WITH_A_DATE.replace("01-15", "01-16"), GREEDY)
    run(project, resume=True)
    assert meter.paid.total() == 10
    assert "another prompt or setting (tape.ignore): 10" in project.text("gate", "latest").stderr


@pytest.mark.slow
@pytest.mark.parametrize("option", ["resume", "tape"])
def test_an_edited_prompt_is_sent_although_a_pattern_covers_the_edit(project, meter, option):
    first = run(write(project, meter, "command", WITH_A_DATE, GREEDY))
    write(project, meter, "command", WITH_A_DATE.replace("kind", "rude"), GREEDY)
    assert "did not answer despite environment.tape.ignore: 10" in notices(run(project, **{option: first}))
    assert meter.paid.total() == 20


@pytest.mark.slow
def test_with_the_same_inputs_a_pattern_covers_any_value(project, meter):
    random_word = WITH_A_DATE.replace('Be kind."', '" + "".join(chr(103 + n % 20) for n in os.urandom(9))')
    first = run(write(project, meter, "command", random_word, GREEDY))
    run(project, resume=True)
    run(project, tape=first)
    assert meter.paid.total() == 10
