import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate


@pytest.mark.anyio
async def test_all_81_conformance_tests_run_and_pass(saver):
    @checkpointer_test(name="ChatkeepSaver")
    async def provide():
        yield saver

    results = (await validate(provide)).results.values()

    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81
