"""`guardrail hook`: Claude Code, Codex CLI and Gemini CLI."""
