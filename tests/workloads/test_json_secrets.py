import pytest

from tailfault.workloads.secrets import json_secrets, json_without_secrets


def test_everything_under_a_secret_key_is_secret():
    body = {"auth": {"bearer": "X"}, "credentials": [{"value": "Y", "max": 77}], "password": 987654321}
    assert json_secrets(body) == ["X", "Y", "77", "987654321"]
    assert json_without_secrets(body) == {
        "auth": {"bearer": "REDACTED"},
        "credentials": [{"value": "REDACTED", "max": "REDACTED"}],
        "password": "REDACTED",
    }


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
