"""What a module's `attempts` come to, made once with the sandbox on and once with it off."""

import pytest


@pytest.fixture(scope="module")
def confined(request, tmp_path_factory):
    return request.module.attempts(tmp_path_factory.mktemp("on"), is_confined=True)


@pytest.fixture(scope="module")
def free(request, tmp_path_factory):
    return request.module.attempts(tmp_path_factory.mktemp("off"), is_confined=False)
