"""Files as people save them, and the limits on input."""

import io
import json
import sys

import pytest
import yaml

from muster.errors import InvalidJob
from muster.manifests import read_bytes, read_paths
from tests.formats.builders import native

CLEAN = """\
apiVersion: batch/v1
kind: Job
metadata:
  name: pi
  annotations: {note: "café"}
spec:
  parallelism: 2
  template:
    spec:
      containers:
      - name: main
        image: perl
        command:
        - |
          one
          two
        resources:
          requests: {cpu: "1"}
          limits: {cpu: "1"}
"""
PARSED = yaml.safe_load(CLEAN)
QUEUE = "apiVersion: scheduling.volcano.sh/v1beta1\nkind: Queue\nmetadata: {name: q}\n"
FORMS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "empty documents": f"---\n# nothing\n---\n{CLEAN}---\n".encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "utf-32": CLEAN.encode("utf-32"),
    "json with tabs": json.dumps(PARSED, indent="\t").encode(),
    "json array": json.dumps([PARSED]).encode(),
    "json lines": f"{json.dumps(yaml.safe_load(QUEUE))}\n{json.dumps(PARSED)}\n".encode(),
    "flow style": yaml.safe_dump(PARSED, default_flow_style=True).encode(),
    "list": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [PARSED]}).encode(),
    "typed list": json.dumps(
        {
            "apiVersion": "batch/v1",
            "kind": "JobList",
            "items": [{key: PARSED[key] for key in ("metadata", "spec")}],
        }
    ).encode(),
    "numbers": CLEAN.replace('"1"', "1").encode(),
    "nulls": CLEAN.replace("spec:\n  par", "spec:\n  completions:\n  par").encode(),
    "anchors": CLEAN.replace("requests: {", "requests: &r {")
    .replace('limits: {cpu: "1"}', "limits: {<<: *r}")
    .encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_job(form):
    [job] = read_bytes(FORMS[form]).jobs
    assert job.model_dump_json() == read_bytes(CLEAN.encode()).jobs[0].model_dump_json()
    assert job.annotations == {"note": "café"}


def test_an_unquoted_scalar_keeps_its_text_where_the_field_is_text():
    extra = """\
        args: [1.10, 010, no, 12:30, 2025-01-01, 1e3, True]
        tty: yes
      volumes: [{name: v, secret: {defaultMode: 0644, optional: True}}]
"""
    spec = read_bytes((CLEAN + extra).encode()).jobs[0].tasks[0].template["spec"]
    [container] = spec["containers"]
    assert container["args"] == ["1.10", "010", "no", "12:30", "2025-01-01", "1e3", "True"]
    assert container["tty"] is True
    assert spec["volumes"][0]["secret"] == {"defaultMode": 0o644, "optional": True}


def test_a_directory_and_standard_input_are_one_input(tmp_path, monkeypatch):
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "job.YML").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "queue.yaml").write_text(QUEUE)
    for ignored in ("README.md", "._job.yaml"):
        (tmp_path / ignored).write_text("{")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(native()).encode())))
    bundle = read_paths([tmp_path, "-"], namespace="ml")
    assert [job.key for job in bundle.jobs] == ["ml/pi", "ml/train"]
    assert [each["metadata"] for each in bundle.objects] == [{"name": "q"}]
    with pytest.raises(InvalidJob, match=r"absent\.yaml: No such file"):
        read_paths([tmp_path / "absent.yaml"])


def test_each_generated_name_is_different():
    text = CLEAN.replace("name: pi", "generateName: pi-")
    assert len({job.name for job in read_bytes(f"{text}---\n{text}".encode()).jobs}) == 2


LAUGHS = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30)
)
CYCLE = json.dumps([native(name="a", dependsOn="b"), native(name="b", dependsOn="ended(a)")])
REFUSED = [
    (f"{CLEAN}---\n{CLEAN}", "f, document 2: metadata.name: default/pi is also in f, document 1"),
    (CYCLE, "cycle: default/a -> default/b -> default/a"),
    (CLEAN + CLEAN, "f: line 20: the key 'apiVersion' appears twice"),
    ('{"name": "a", "name": "b"}', "the key 'name' appears twice"),
    ('{"name": "a"\n "tasks": []}', "f: line 2: not valid JSON"),
    ("a:\n\tb: 1", "f: line 2: not valid YAML"),
    ("# nothing\n---\n", "f: is empty"),
    (CLEAN.replace(": ", ":\xa0", 1), "non-breaking space"),
    (f"\ufeff{QUEUE}---\n\ufeff{CLEAN}", "byte-order mark"),
    (f"```yaml\n{CLEAN}```", "remove the Markdown fence"),
    ("name: {{ name }}", "is this a template"),
    ("name: !!python/name:os.getcwd ''", "the tag"),
    ("a: &a [*a]", "names no complete anchor"),
    (LAUGHS, "aliases expand to more than 16 MiB"),
    ("[" * 100_000, "nested more than 64 deep"),
    ("a: " + "[" * 100 + "]" * 100, "nested more than 64 deep"),
    ("a: " + "[" * 100_000, "nest"),
    ('{"priority": ' + "9" * 5000 + "}", "too large"),
    ("\x00\x01\x02", "f: "),
    (
        f"{QUEUE}spec: {{capabilty: {{}}}}",
        "spec.capabilty: unknown field; did you mean 'capability'?",
    ),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[text for _, text in REFUSED])
def test_refusals(text, message):
    with pytest.raises(InvalidJob) as caught:
        read_bytes(text.encode(), "f")
    assert message in str(caught.value)


def test_other_encodings_and_huge_inputs_are_refused():
    with pytest.raises(InvalidJob, match="line 5: is not UTF-8"):
        read_bytes(CLEAN.encode("cp1252"))
    with pytest.raises(InvalidJob, match="larger than 64 MiB"):
        read_bytes(bytes(64 * 2**20 + 1))
