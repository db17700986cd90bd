"""What the browser tests of the review page share."""

from playwright.sync_api import expect

PUSH = "git push origin v1.2.0"
MARKUP = "</pre>'\"><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
TOPICS = ["refund", *(f"topic {n}" for n in range(75)), MARKUP]
POLICY = {"audit": 1, "gates": {"topic": {"question": {"type": "choice", "criteria": dict.fromkeys(TOPICS)}}}}


def shows(page, text):
    expect(page.locator("#card[aria-busy=false] .subject").first).to_contain_text(text)


def press(page, key, showing):
    """Presses a key once the card shows that text."""
    shows(page, showing)
    page.keyboard.press(key)
