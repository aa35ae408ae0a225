import pytest

from tailfault.loadgen.protocols.judgement import presentable
from tailfault.redaction import command_without_secrets, json_secrets, json_without_secrets


def test_everything_under_a_secret_key_is_secret():
    body = {"auth": {"bearer": "X"}, "credentials": [{"value": "Y", "max": 77}], "password": 987654321}
    assert json_secrets(body) == ["X", "Y", "77", "987654321"]
    assert json_without_secrets(body) == {
        "auth": {"bearer": "REDACTED"},
        "credentials": [{"value": "REDACTED", "max": "REDACTED"}],
        "password": "REDACTED",
    }


@pytest.mark.parametrize(
    ("text", "saved"),
    [
        ("https://u:S3CRET@h/x?a=1&token=S3CRET", "https://u:REDACTED@h/x?a=1&token=REDACTED"),
        ("redis://:S3CRET@h:6379", "redis://:REDACTED@h:6379"),
        ("https://u:a@S3CRET@h/a@b", "https://u:REDACTED@h/a@b"),
        ("https://S3CRET@h", "https://REDACTED@h"),
        ("see (http://h/#access_token=S3CRET), then", "see (http://h/#access_token=REDACTED), then"),
        ("curl 'http://h?sig=S3CRET' -s", "curl 'http://h?sig=REDACTED' -s"),
        ("http://h?cb=https://u:S3CRET@i/&b=2", "http://h?cb=REDACTED&b=2"),
        ("http://h?cb=https%3A%2F%2Fi%3Fsig%3DS3CRET", "http://h?cb=REDACTED"),
        ("http://proxy/https://u:S3CRET@h/x", "http://proxy/https://u:REDACTED@h/x"),
    ],
)
def test_a_url_in_any_text_loses_its_secrets(text, saved):
    assert json_without_secrets({"cb": [text]}) == {"cb": [saved]}
    assert {"S3CRET", "a@S3CRET"} & set(json_secrets({"cb": [text]}))
    assert "S3CRET" not in command_without_secrets(["run", text])[1]
    assert presentable(text, ()) == saved


@pytest.mark.parametrize(
    "text",
    [
        "http://h:8000/a@b?page=2#top",
        "ssh://me@gw",
        "https://u:${PASS}@h?token={{ auth.token }}&key=$KEY",
        "data:image/png;base64,a2V5=",
    ],
)
def test_a_url_with_no_secret_stays(text):
    assert (json_without_secrets([text]), json_secrets([text])) == ([text], [])


@pytest.mark.parametrize("key", ["apiKey", "X-API-KEY", "accesstoken", "session_id", "password2", "code"])
def test_a_number_can_be_a_credential(key):
    assert json_secrets({key: 123456}) == ["123456"]


@pytest.mark.parametrize(
    "key",
    ["max_tokens", "maxNewTokens", "stop_token_ids", "token_limit", "sigma", "author_id", "status_code"],
)
def test_ordinary_numbers_stay(key):
    body = {"parameters": {key: 16, "model": "m"}, key: [1024, 0.5], "auth": None, "use_token": True}
    assert (json_without_secrets(body), json_secrets(body)) == (body, [])
