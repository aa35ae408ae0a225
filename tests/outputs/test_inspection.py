"""The inspection can fail: it finds each careless output."""

import json

import pytest

from tests.outputs.inspection import SECRET, awkward, faults_in_folder, faults_in_terminal

NAME = awkward("name")
TEX = json.dumps({"major_label_overrides": {"entries": [[1, "$$x$$"]]}})
CARELESS = {
    "script.html": f"<p>{NAME}</script></p></footer><script>{{}}</script>",
    "tex.html": f"</footer><script>{TEX}</script>",
    "tag.md": NAME,
    "command.md": "```\ntailfault run $(id)\n```",
    "formula.csv": '"name"\n"=1+1"\n',
    "element.xml": "<suite><script/></suite>",
    "secret.json": json.dumps([SECRET]),
    "tag.hlog": f"Tag={NAME},0,1,1,AAAA",
    "new.txt": "",
}


def test_each_careless_file_is_found(tmp_path):
    for name, text in CARELESS.items():
        (tmp_path / name).write_text(text)

    assert set(faults_in_folder(tmp_path)) == set(CARELESS)


@pytest.mark.parametrize("output", ["\x1b[5m", "\x1b]0;title\x07", f"Bearer {SECRET}", "  ip link set $(id)"])
def test_a_careless_line_is_found(output):
    assert faults_in_terminal(output)
