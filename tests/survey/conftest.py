import pytest

from support.made_sites import Site
from support.module_programs import PROGRAMS


@pytest.fixture
def bare_site(tmp_path, capsys, monkeypatch):
    return Site(tmp_path, capsys, monkeypatch)


@pytest.fixture
def site(bare_site):
    return bare_site.use("em")


@pytest.fixture(params=PROGRAMS)
def any_site(bare_site, request):
    return bare_site.use(request.param)
