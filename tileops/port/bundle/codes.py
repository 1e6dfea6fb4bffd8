"""What replaying a bundle can find."""

from __future__ import annotations

from tileops.diagnostics import Code

BAD_BUNDLE = Code(
    "V31",
    "bad-bundle",
    "A bundle is a zip file that `verify` wrote. Its kernel is Python, so it is run only if it has "
    "nothing but what the lowering emits: TileLang's calls, scratch tensors and loops.",
    "Ask for the file again, as `verify` wrote it. A newer format needs a newer tileops-port.",
)
