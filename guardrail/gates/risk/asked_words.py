"""The user's own words, as the model reads them when it is asked whether they want a call."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from guardrail._util.lazy import lazy

LONGEST_MESSAGE = 20_000  # characters
_LONGEST_SHOWN, _LONGEST_EARLIER, _LONGEST_PROPOSAL, _LONGEST_ANSWER = 520, 240, 240, 160
_STEM = 4  # letters by which two forms of a word are matched

_NOT_THEIRS = lazy(
    r"(?ms)^[ \t]*(`{3,}|~{3,}).*?(?:^[ \t]*\1|\Z)|```.*?(?:```|\Z)|\"{3}.*?(?:\"{3}|\Z)"  # fenced text
    r"|<!--.*?(?:-->|\Z)|<(?!command-(?:name|args)|user[-_])([a-z]+[-_][\w-]++|email|document|output|log|quote)\b[^<>]*>"
    r".*?(?:</\2>|\Z)"  # what a host or a paste has wrapped in a tag
    r"|\[Guardrail\].*|^-+ ?(?:Original|Forwarded) [Mm]essage.*|^(?:From|Subject): .*"
    r"|^[ \t]*(?:>|\$ |\u276f |//|\||\[?\d{4}-\d\d-\d\d"
    r"|(?i:error|warning|hint|remote|fatal|npm \w+|info|todo)[:!\]])[^\n]*"
)
_QUOTED = lazy(
    r"\"[^\"]*\"|“[^“”]*”|«[^«»]*»|(?<!\w)['\u2018](?:[^'\u2018\u2019\n]|(?<=\w)['\u2019](?=\w))*['\u2019](?!\w)"
)
_MARKUP = lazy(r"(?m)</?(?:command|user)[-_]\w+>|\*\*|^[ \t]*(?:#+ |[-*] (?:\[.\] )?)")
_SLASH_COMMAND = lazy(r"\A\s*[/$]([a-z][\w:-]*)(?=\s|\Z)")
_SENTENCE_END = lazy(r"(?<=[^\d\s][.!?])\s+|(?<=\d\d[.!?])\s+|[\r\n]")


@dataclass(frozen=True, slots=True)
class Exchange:
    """What was last said. Each text holds only what the model is shown."""

    message: str
    proposal: str = ""  # the end of the agent's reply, which a short message may answer
    earlier: str = ""  # the user's message before that, if the agent has only asked something back

    def __str__(self) -> str:
        turns = ("User", self.earlier), ("Agent", self.proposal), ("User", self.message)
        return "\n".join(f"{speaker}: {text}" for speaker, text in turns if text)


def exchange_about(topic: Iterable[str], message: str, proposal: str = "", earlier: str = "") -> Exchange | None:
    """Picks what the model is to read about an action. `topic` holds words that describe the action.

    It returns None if the user has said nothing of their own, or more than the model can read.
    """
    stems = {word[:_STEM] for text in topic for word in _words(text)}
    if not (shown := _relevant(message, stems, _LONGEST_SHOWN)):
        return None
    if len(shown) > _LONGEST_ANSWER:
        return Exchange(shown)
    offer = proposal_in(proposal)
    is_answer = "?" in offer or not proposal
    return Exchange(shown, offer, _relevant(earlier, stems, _LONGEST_EARLIER) if is_answer else "")


def proposal_in(reply: str) -> str:
    """The last sentences of an agent's reply."""
    kept: list[str] = []
    for sentence in reversed(_sentences(reply[-LONGEST_MESSAGE:])[-3:]):
        if len(" ".join([sentence, *kept])) > _LONGEST_PROPOSAL:
            break
        kept.insert(0, sentence)
    return " ".join(kept)


def _relevant(message: str, stems: set[str], room: int) -> str:
    """All of a short message. Of a long one, the sentences on the topic, with as much around them as fits."""
    sentences = _sentences(message) if len(message) <= LONGEST_MESSAGE else []
    if len(whole := " ".join(sentences)) <= room:
        return whole
    on_topic = [at for at, text in enumerate(sentences) if any(word[:_STEM] in stems for word in _words(text))]
    if not on_topic:
        return ""
    lead_ins = [at for at, text in enumerate(sentences[: on_topic[0]]) if text.endswith(":")]
    around = [len(sentences) - 1, 0, *lead_ins[-1:], *(at + step for step in (1, -1) for at in on_topic)]
    kept = set(on_topic)
    for at in around:
        if 0 <= at < len(sentences) and sum(len(sentences[each]) + 1 for each in kept | {at}) <= room:
            kept.add(at)
    shown = " ".join(sentences[at] for at in sorted(kept))
    return shown if len(shown) <= room else ""


def _sentences(text: str) -> list[str]:
    """Splits a text into sentences, without its code blocks, pasted output and quotations. A quoted name stays."""
    text = _NOT_THEIRS.sub("\n", text)
    text = _QUOTED.sub(lambda quote: '"…"' if len(quote[0].split()) > 1 else quote[0], text)
    text = _SLASH_COMMAND.sub(lambda name: "/" + re.sub(r"[:_-]", " ", name[1]), _MARKUP.sub("", text))
    return [" ".join(sentence.split()) for sentence in _SENTENCE_END.split(text) if re.search(r"[^\s=_-]", sentence)]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())
