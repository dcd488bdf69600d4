"""The suite file and the dataset: what is accepted, and how the rest is refused before any case runs."""

import json

import pytest

from evalpin.errors import ConfigError
from evalpin.records.workflow import RunnerVersion
from evalpin.suite.adapter.runner import SuiteRunner
from evalpin.suite.config.implied import implied_workflow, with_defaults
from evalpin.suite.config.load import Suite
from evalpin.suite.dataset import Dataset
from evalpin.suite.evaluators import ExactMatch, Regex
from evalpin.suite.runtime.criteria import BoundCriterion
from suite_support import doubling
from support import jsonl

ROWS = [
    {
        "id": "a",
        "input": {"q": 'Say "hi", twice;\nthen stop'},
        "expected": "héllo",
        "metadata": {"tier.x": "1"},
    },
    {"id": "007", "input": {"q": "[urgent]\u2028now"}, "expected": {"n": [1]}},
]
CLEAN = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
TABLE = (
    "id,input.q,expected,metadata.tier.x\n"
    'a,"Say ""hi"", twice;\nthen stop",héllo,1\n'
    '007,[urgent]\u2028now,"{""n"": [1]}",\n'
)
HEADER = TABLE.partition("\n")[0]


def cases(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [case[:-1] for case in Dataset.read(str(tmp_path / name), name).cases]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.jsonl", CLEAN),
        ("d.jsonl", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("d.jsonl", "\n  \n" + CLEAN.replace("\n", "\n\n").rstrip()),
        ("d.csv", TABLE),
        ("d.CSV", "\ufeff" + TABLE.replace("\n", "\r\n") + ",,,\r\n\r\n"),
        ("d.csv", "Cases of March,,,\n,,,\n" + TABLE.replace("id,input.q,expected", "ID, Input.q ,Expected")),
        ("d.csv", "sep=;\n" + TABLE.replace(",", ";").replace('""; twice', '"", twice')),
        ("d.tsv", TABLE.replace(",", "\t").replace('""\t twice', '"", twice')),
        ("d.csv", TABLE.replace("007,", "id,input.q,expected,metadata.tier.x\n007,")),
        ("d.csv", TABLE.replace(HEADER, HEADER.upper())),
        ("d.csv", TABLE.replace(HEADER, HEADER.title())),
        ("d.csv", "," + TABLE.replace("\na,", "\n0,a,").replace("\n007,", "\n1,007,")),
        ("d.jsonl", CLEAN.replace('"id"', '"ID"').replace('"expected"', '"Expected"')),
    ],
    ids=range(13),
)
def test_a_dataset_as_people_save_it(tmp_path, name, content):
    expected = [(row["id"], row["input"], row["expected"], row.get("metadata", {}), None) for row in ROWS]
    assert cases(tmp_path, name, content) == expected


@pytest.mark.parametrize("separator", ["\t", ",", ";", "|", ", "])
@pytest.mark.parametrize(
    "table",
    [
        'id~input~expected\nr1~"Never again~neg\nr2~fine~pos\nr3~a screen of 27"~neg\n',
        'id~input~expected\nr1~"Never again~neg\n\nr2~big~27"\n',
        'input~expected\n"Never again~neg\na screen of 27"~neg\n',
        'id~input~expected\nr1~"Never again\nr2~fine\nr3~a screen of 27"~neg\n',
    ],
    ids=range(4),
)
def test_stray_quotes_never_swallow_rows(tmp_path, table, separator):
    with pytest.raises(ConfigError, match=r"d\.csv:2: a quotation mark opens here and closes on line [34]"):
        cases(tmp_path, "d.csv", table.replace("~", separator))


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("text", ["Hi, Jo;\nyes, do; now", "if x:\n\tf(a,b)\n\treturn", "1,000\n\nor so"])
def test_a_cell_of_several_lines_is_one_cell(tmp_path, text, separator):
    table = f'id~input~expected\na~"{text}"~x\n'.replace("~", separator)
    assert [case[:3] for case in cases(tmp_path, "d.csv", table)] == [("a", text, "x")]


def test_a_cell_that_looks_like_rows_is_read_where_all_cells_are_quoted(tmp_path):
    assert cases(tmp_path, "d.csv", 'id,input,expected\n"a","1,2\n3,4","x"\n')[0][1] == "1,2\n3,4"


def test_cells_are_text_unless_their_column_says_json(tmp_path):
    [case] = cases(tmp_path, "d.csv", "id,input,expected.label:json,expected.n:json\n1,42,TRUE,1.5\n")
    assert case[:3] == ("1", "42", {"label": True, "n": 1.5})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.csv", "id,input,expected,Checked by,no.,input_tokens\na,1,2,QA,7,9\n"),
        (
            "d.jsonl",
            '{"id": "a", "input": "1", "expected": "2", "checked_by": "QA", "no.": "7", "input_tokens": "9"}',
        ),
    ],
    ids=["table", "lines"],
)
def test_other_columns_are_kept_as_metadata_and_pointed_out(tmp_path, name, content):
    metadata = {"checked_by": "QA", "no.": "7", "input_tokens": "9"}
    assert cases(tmp_path, name, content) == [("a", "1", "2", metadata, None)]
    [notice] = Dataset.read(str(tmp_path / name), name).notices()
    assert f"{name} also has 'checked_by', 'no.', 'input_tokens'. That is kept as metadata" in notice


@pytest.mark.parametrize(
    "table", ["input,answer\nx,\n2+2,4\n", "input,expected,answer\n1+1,2,2\n2+2,,4\n"], ids=["column", "row"]
)
def test_a_reference_under_another_name_is_not_left_out_of_the_score(tmp_path, table):
    (tmp_path / "d.csv").write_text(table)
    dataset = Dataset.read(str(tmp_path / "d.csv"), "d.csv")
    with pytest.raises(ConfigError, match=r"d\.csv:3: c: the row has no reference, but it has 'answer'"):
        BoundCriterion(ExactMatch(criterion="c"), dataset)
    assert BoundCriterion(Regex(criterion="c", pattern="4"), dataset).exclusions == {}


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("INPUT,EXPECTED.TEAM,EXPECTED.ORDERID", "has the field 'orderId' only in another letter case"),
        ("input,expected.team,expcted.orderId", "has no reference, but it has 'expcted.orderId'"),
        ("input,expected.team,expected_orderId", "has no reference, but it has 'expected_order_id'"),
    ],
)
def test_a_misspelt_column_switches_no_evaluator_off(tmp_path, header, message):
    (tmp_path / "d.csv").write_text(f"{header}\nWhere is it?,shipping,7\n")
    dataset = Dataset.read(str(tmp_path / "d.csv"), "d.csv")
    assert BoundCriterion(ExactMatch(criterion="c", field="team"), dataset).exclusions == {}
    with pytest.raises(ConfigError, match=message):
        BoundCriterion(ExactMatch(criterion="c", field="orderId"), dataset)


def test_a_key_after_a_dot_keeps_its_own_capitals(tmp_path):
    [case] = cases(tmp_path, "d.csv", "Input.userName,input.URL\na,b\n")
    assert case[1] == {"userName": "a", "URL": "b"}


GOOD = '{"id": "a", "input": 1}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "d.jsonl",
            GOOD + '\n{"input": 1, "expceted": 2}',
            "d.jsonl:3: unknown key 'expceted'; did you mean 'expected'?",
        ),
        (
            "d.jsonl",
            '{"id": 1, "input": 1}\n{"id": "1", "input": 2}',
            "d.jsonl:2: the id '1' is already on line 1",
        ),
        ("d.jsonl", '{"input": 1}\n' * 2, "d.jsonl:2: this row, which has no id, is already on line 1"),
        ("d.jsonl", GOOD + '{"input": NaN}', "d.jsonl:2: nan is not a finite number"),
        ("d.jsonl", GOOD + '{"input": 1e999}', "d.jsonl:2: inf is not a finite number"),
        ("d.jsonl", GOOD.encode() + b'{"input": "\xe9"}', "d.jsonl:2: this is not UTF-8"),
        ("d.jsonl", GOOD.encode("utf-16-le"), "save the file as UTF-8"),
        ("d.jsonl", "\n", "d.jsonl:1: the dataset holds no cases"),
        ("d.jsonl", '{"input": null}', "d.jsonl:1: the row has no input"),
        ("d.jsonl", '{"input": 1, "input": 2}', "the key 'input' is given twice"),
        ("d.jsonl", '{"input": 1, "id": true}', "id should be a non-empty string or an integer"),
        ("d.jsonl", '{"input": 1, "metadata": []}', "metadata should be a JSON object"),
        ("d.jsonl", '{"input": 1, "time_order": 1}', "the key 'time_order' is not supported"),
        (
            "d.jsonl",
            GOOD + '{"input": 1, "group_id": 1}',
            "d.jsonl:2: group_id must be on all rows or on none",
        ),
        ("d.jsonl", '[{"input": 1}]', "with no list around it"),
        ("d.jsonl", '{"input":\n1}', "d.jsonl:1: each line must be one whole JSON object"),
        ("d.jsonl", '{"input": ' + "[" * 101 + "]" * 101 + "}", "deeper than the limit of 100"),
        ("d.jsonl", '{"input": ' + "[" * 100_000, "deeper than the limit of 100"),
        (
            "d.csv",
            'id,input,expcted\n1,"a\nb",\n2,b,c\n',
            "d.csv:4: unknown key 'expcted'; did you mean 'expected'?",
        ),
        ("d.csv", "id,input\n1,a\n1,b\n", "d.csv:3: the id '1' is already on line 2"),
        ("d.csv", "id,input\n1,a, b\n", "d.csv:2: a cell stands under no header"),
        ("d.csv", 'id,input\n1,"a\n2,b\n', "d.csv:2: a quoted cell is not closed"),
        ("d.csv", "id,input,Input\n", "d.csv:1: the column 'input' is given twice"),
        ("d.csv", "input,input.q\na,b\n", "d.csv:2: the column 'input.q' overlaps"),
        ("d.csv", 'id,input:json\n1,"1,5"\n', "d.csv:2: input:json: '1,5' is not JSON"),
        ("d.csv", 'id,input\n1,"{""q"": 1"\n', "d.csv:2: input: "),
        ("d.csv", "Id,Input.UserName\n1,a\n", "d.csv:1: the column 'Input.UserName' is ambiguous"),
        ("d.csv", "input,Expected Output\na,b\n", "'expected_output'; did you mean 'expected'?"),
        ("d.csv", "input,group\na,b\n", "d.csv:2: unknown key 'group'; did you mean 'group_id'?"),
        ("d.csv", "input,note,metadata.note\na,b,c\n", "d.csv:2: the key 'note' is given twice"),
        ("d.csv", ",input\nrefund,a\n", "d.csv:2: a cell stands under no header"),
        ("d.jsonl", '{"input": 1, "Input": 2}', "d.jsonl:1: the key 'input' is given twice"),
        ("d.jsonl", '{"question": 1}', "d.jsonl:1: the row has no input"),
        ("d.csv", "question,answer\na,b\n", "found no header line"),
    ],
    ids=range(34),
)
def test_a_bad_dataset_names_its_line(tmp_path, name, content, message):
    with pytest.raises(ConfigError) as caught:
        cases(tmp_path, name, content)
    assert message in str(caught.value)


def test_rows_without_an_id_and_rows_with_equal_input_are_reported():
    rows = [{"input": {"a": 1, "b": 2}}, {"input": 1, "id": 5}, {"input": {"b": 2, "a": 1}, "expected": 1}]
    forward, backward = Dataset("d", enumerate(rows, 1)), Dataset("d", enumerate(rows[::-1], 1))
    assert [case.id for case in forward.cases] == [case.id for case in backward.cases][::-1]
    assert [len(case.id) for case in forward.cases] == [16, 1, 16]
    no_id, equal = forward.notices()
    assert "2 rows" in no_id and "line 3 that of line 1" in equal


HEAD = "project: p\ndataset: cases.jsonl\nsystem: {name: s, callable: 'app:answer'}\n"
EXACT = "evaluators:\n  - {type: exact_match, criterion: c}\n"
JUDGE = "criterion: c, provider: openai, model: m, base_url: 'http://127.0.0.1:1'"
LIKELY = f"type: probability_judge, {JUDGE}, question: q, min_probability: 0.5"


def one(entry):
    return f"{HEAD}evaluators:\n  - {{{entry}}}\n"


def with_system(keys):
    return f"project: p\ndataset: cases.jsonl\n{EXACT}system: {{name: s, {keys}}}\n"


def outline(project, text):
    doubling(project).write({"oloproof.yaml": text})
    return SuiteRunner().outline(project.path, RunnerVersion(contract="suite/1"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + EXACT + "project: q\n", "6: project is given twice, on lines 1 and 6"),
        (HEAD + EXACT + "replicates: '3'\n", "6: replicates: should be a valid integer"),
        (HEAD + EXACT + "replicates: true\n", "6: replicates: should be a valid integer"),
        (HEAD + EXACT + "replicate: 2\n", "6: replicate: unknown key; did you mean 'replicates'?"),
        (HEAD + EXACT + "version: 2\n", "6: version"),
        (HEAD + EXACT + "budget: {usd: 1}\n", "6: budget: not supported"),
        (HEAD + EXACT + "egress: [raw_input]\n", "6: egress[0]"),
        (
            HEAD + EXACT + "pricing: [{model: m, input_per_mtok: -1, output_per_mtok: 1}]\n",
            "6: pricing[0].input_per",
        ),
        (
            HEAD + EXACT + "metrics: [{type: human_score, id: h}]\n",
            "6: metrics[0]: the metric 'human_score' is not supported",
        ),
        (
            HEAD + EXACT + "metrics: [{type: quantile, id: c, source: cost_usd, quantile: 0.5}]\n",
            "another metric is called 'c'",
        ),
        (
            HEAD + EXACT + "metrics: [{type: ranking, id: r, criterion: c, statistic: roc_auc}]\n",
            "is no predictive_ranking",
        ),
        (
            HEAD + EXACT + "slices: [firsttool]\n",
            "6: slices[0]: unknown slice 'firsttool'; did you mean 'first_tool'?",
        ),
        (HEAD + EXACT + "slices: [metadata.a, metadata.a]\n", "6: slices[1]: 'metadata.a' is listed twice"),
        (HEAD + EXACT + "slices: ['confidence:0.7,0.3']\n", "needs ascending bounds"),
        (HEAD + EXACT + "slices: [relevant_position]\n", "needs a rag system"),
        (
            HEAD + EXACT + "slices: [route]\n",
            "3: system: the slice 'route' needs the artifact agent_trajectory/v1",
        ),
        (
            HEAD + EXACT + "  - {type: regex, criterion: c, pattern: x}\n",
            "6: evaluators[1]: another evaluator has the criterion",
        ),
        (HEAD + "evaluators: []\n", "4: evaluators"),
        (one("criterion: c"), "5: evaluators[0]: the key 'type' is required"),
        (one("type: exactmatch"), "did you mean 'exact_match'?"),
        (one("type: goal_reached"), "5: evaluators[0].type: the evaluator 'goal_reached' is not supported"),
        (one("type: contains"), "5: evaluators[0]: the key 'criterion' is required"),
        (
            one("type: contains, criterion: c, feild: a"),
            "5: evaluators[0].feild: unknown key; did you mean 'field'?",
        ),
        (one("type: regex, criterion: c, pattern: '('"), "not a regular expression"),
        (one("type: json_schema, criterion: c, schema: {type: text}"), "the schema is not valid at $.type"),
        (one("type: json_schema, criterion: c, schema: app.py"), "app.py is not a schema"),
        (one("type: hit_rate, k: 0"), "5: evaluators[0].k: should be greater than or equal to 1"),
        (one("type: hit_rate"), "3: system: the criterion 'hit_rate_at_5' needs the artifact retrieval/v1"),
        (
            one("type: mrr, on_execution_error: fail"),
            "5: evaluators[0]: on_execution_error: fail is for pass/fail",
        ),
        (one("type: predictive_log_loss, criterion: c, clip: 0.5"), "clip: should be less than 0.5"),
        (one("type: predictive_absolute_error, criterion: c, target_range: [1, 1]"), "low below high"),
        (one(f"type: rubric_judge, {JUDGE}"), "needs a rubric"),
        (
            one(f"type: rubric_judge, {JUDGE}, rubric_file: gone.md"),
            "5: evaluators[0].rubric_file: gone.md: No such file",
        ),
        (one(f"type: rubric_judge, {JUDGE}, rubric_file: app.py, rubric_text: t"), "not both"),
        (
            one(f"type: rubric_judge, {JUDGE}, rubric_text: t, media: []"),
            "5: evaluators[0].media: not supported",
        ),
        (one(f"{LIKELY}, form: yes_no, levels: {{a: x}}"), "the form yes_no takes no levels"),
        (
            one(f"{LIKELY}, form: score, levels: {{1: x, 2: y}}, pass_at_least: 1"),
            "some pass and some do not",
        ),
        (
            one(f"{LIKELY}, form: choice, options: {{a: x, b: y}}, pass_options: [c]"),
            "'c' is not one of the answers",
        ),
        (one(f"{LIKELY}, form: yes_no, calibration: {{slope: 0}}"), "calibration needs a slope above 0"),
        (one("type: cascade, criterion: c, first: {type: regex}"), "first: should be a probability_judge"),
        (
            one(
                f"type: cascade, criterion: c, escalate_between: [0.6, 0.9], "
                f"first: &f {{{LIKELY}, form: yes_no}}, then: *f"
            ),
            "around the first stage's min_probability",
        ),
        (
            one("type: model_classifier, criterion: c, model: m, label: l, base_url: 'http://127.0.0.1:1'"),
            "exactly one of",
        ),
        (
            one("type: model_classifier, criterion: c, model: m, label: l, min_score: 1"),
            "the key 'base_url' is required",
        ),
        (with_system("version: v"), "5: system: give exactly one of callable, http and rag"),
        (with_system("callable: app.py"), "should be module:attribute"),
        (with_system("recorded: answers.jsonl"), "system.recorded: not supported"),
        (with_system("callable: 'a:b', records: [retrieval]"), "did you mean 'retrieval/v1'?"),
        (with_system("callable: 'a:b', code_paths: ['*.txt']"), "'*.txt' matches no file"),
        (with_system("callable: 'a:b', code_paths: [../x]"), "should be relative"),
        (with_system("http: {url: 'http://127.0.0.1:1'}"), "an HTTP system needs a version"),
        (with_system("version: v, http: {url: 'file:///x'}"), "should begin with http://"),
        (with_system("rag: {object: 'a:b'}, records: [notes]"), "records is for a callable"),
        (with_system("rag: {object: 'a:b', depth: 1, top_k: 2}"), "top_k may not be above depth"),
    ],
    ids=lambda value: "" if "\n" in value else value[:40],
)
def test_a_bad_suite_names_its_line(project, text, message):
    with pytest.raises(ConfigError) as caught:
        outline(project, text)
    assert str(caught.value).startswith("oloproof.yaml:")
    assert message in str(caught.value)


def test_what_oloproofs_users_have_written_is_accepted(project):
    text = with_system("callable: 'app:answer', version: 1.10").replace("c}", "c, casefold: yes, strip: Off}")
    made = outline(project, text + "export_key: {fingerprint: x, keyed: []}\negress: [artifacts]\n")
    read = Suite.read(project.path / "oloproof.yaml", "s")
    assert (read.spec.system.version, read.evaluators[0].casefold, read.evaluators[0].strip) == (
        "1.10",
        True,
        False,
    )
    assert (made.egress, made.slices, made.min_slice_support) == (("artifacts",), (), 30)


def test_a_slice_on_a_list_names_the_row(project):
    doubling(project, slices=["metadata.k"]).write(
        {"cases.jsonl": jsonl([{"input": 1, "metadata": {"k": []}}])}
    )
    with pytest.raises(ConfigError, match=r"cases\.jsonl:1: metadata\.k is a slice"):
        Suite.read(project.path / "oloproof.yaml", "oloproof.yaml").outline()


def test_the_implied_workflow(project):
    """The hosts here are only read from the file; nothing runs."""
    judge = {"type": "rubric_judge", "model": "m", "rubric_file": "./rubric.md"}
    evaluators = [
        judge | {"criterion": "a", "provider": "anthropic", "base_url": "http://127.0.0.1:1"},
        judge | {"criterion": "b", "provider": "openai", "base_url": "http://localhost:1"},
        judge
        | {"criterion": "c", "provider": "openai", "base_url": "http://[::1]:1", "api_key_env": "LOCAL_KEY"},
        {"type": "json_schema", "criterion": "d", "schema": "shape.json"},
    ]
    http = {"url": "http://127.0.0.1:1", "version": "1", "headers": {"X": "${TOKEN}"}}
    doubling(project, evaluators=evaluators, system={"name": "s", "http": http, "code_paths": ["*.py"]})
    project.write({"rubric.md": "r", "shape.json": "{}", "release.yml": ""})
    implied = implied_workflow(project.path / "oloproof.yaml", ["EXTRA"])
    assert implied == {
        "runner": "suite",
        "name": "test",
        "framework_definition": ["cases.jsonl", "oloproof.yaml", "rubric.md", "shape.json"],
        "subject": [".", "app.py"],
        "environment": {"network": "on", "secrets": ["ANTHROPIC_API_KEY", "EXTRA", "LOCAL_KEY", "TOKEN"]},
        "gate_policy": "release.yml",
    }
    own = {
        "runner": "suite",
        "subject": ["app.py"],
        "environment": {"network": "off", "env": {"TOKEN": "acme"}},
    }
    environment = own["environment"] | {"secrets": ["ANTHROPIC_API_KEY", "LOCAL_KEY"]}
    assert with_defaults(project.path, "", own, []) == implied | own | {"environment": environment}


def test_a_dataset_outside_the_folder_is_refused_with_the_way_out(project):
    doubling(project, dataset="../cases.jsonl").write({"../cases.jsonl": GOOD})
    with pytest.raises(
        ConfigError, match=r"\.\./cases\.jsonl lies outside the project.*`runner: suite`, and as `root`"
    ):
        implied_workflow(project.path / "oloproof.yaml", [])
