import pytest

from tests.remote.support import Head


@pytest.fixture
def head(workspace):
    return Head(workspace)


@pytest.fixture
def desk(head):
    desk = head.desk()
    yield desk
    desk.close()
