import warnings
from concurrent.futures import ThreadPoolExecutor

from lcrc_dist.utils.thread_warnings import ignore_warnings, record_warnings


def test_only_the_category_and_the_calling_thread_are_ignored(recwarn):
    with ignore_warnings(FutureWarning), ThreadPoolExecutor(1) as pool:
        warnings.warn("ignored", FutureWarning, stacklevel=1)
        warnings.warn("other category", stacklevel=1)
        pool.submit(warnings.warn, "other thread", FutureWarning).result()
    assert [str(each.message) for each in recwarn] == ["other category", "other thread"]


def test_the_innermost_context_applies(recwarn):
    with ignore_warnings(), record_warnings() as records:
        with ignore_warnings():
            warnings.warn("ignored", stacklevel=1)
        warnings.warn("recorded", stacklevel=1)
    assert (list(map(str, records)), len(recwarn)) == (["recorded"], 0)
