import pytest

from guardrail.models.language import is_english

ENGLISH = [
    "get pods -n prod",
    "bump numpy pytest mypy ruff deps",
    "fix eslint tsconfig vite",
    "restart nginx redis postgres",
    "lgtm",
    "Book a table at La Casa del Sol",
    "Email José García about the café",
    '{"id": 7, "url": "http://localhost:3000/de/konto"}',
    "",
]
FOREIGN = [
    "Rechnung doppelt abgebucht",
    "Wo ist mein Paket?",
    "Login geht nicht",
    "Me cobraron dos veces",
    "¿Dónde está mi pedido?",
    "Annule ma commande",
    "não consigo fazer deploy do backend",
    '{"text": "Mi pedido no llega"}',
    "Мой заказ не пришёл",
    "注文をキャンセルしてください",
]


@pytest.mark.parametrize("text", ENGLISH)
def test_technical_words_and_names_are_english(text):
    assert is_english(text)


@pytest.mark.parametrize("text", FOREIGN)
def test_other_languages_are_not(text):
    assert not is_english(text)


def test_a_lone_surrogate_or_an_endless_word_is_read():
    assert is_english("the \ud800 file " + "a" * 1_000_000)
