"""Codex CLI."""

from pathlib import Path

from guardrail.adapters.hook.hosts.base import Host

_AGENT_TOOLS = """spawn_agent send_input send_message followup_task wait_agent resume_agent interrupt_agent close_agent
    list_agents""".split()


class Codex(Host):
    name, title = "codex", "Codex CLI"
    user_file = project_file = "hooks.json"
    after_install = "Trust the hook in Codex's `/hooks`"
    workspace_files = ("config.toml",)
    workspace_key = ("sandbox_workspace_write", "writable_roots")
    own_tools = (
        *"""update_plan create_goal update_goal get_goal request_user_input message_user tool_search wait new_context
        get_context_remaining list_agent_models""".split(),
        # Events join a tool's namespace to its name without a separator.
        *(namespace + tool for namespace in ("", "multi_agent_v1", "collaboration") for tool in _AGENT_TOOLS),
    )
    notes = ("memories/*.md",)
    hides_input = True  # `write_stdin` has no event
    telltale = "turn_id"
    shell_tool = ("exec_command", "cmd")
    if_ignored = "Codex skips a new or changed hook until you trust it in `/hooks`."

    def launch(self, url: str, scratch: Path) -> tuple[list[str], dict[str, str]]:
        overrides = [
            'model_provider="mock"',
            f'model_providers.mock={{name="mock", base_url="{url}/v1", wire_api="responses"}}',
            *("analytics.enabled=false", "check_for_update_on_startup=false"),
            *("features.apps=false", "features.plugins=false"),
        ]
        arguments = ["exec", "--ephemeral", "--skip-git-repo-check", "--model", "mock", "--sandbox", "workspace-write"]
        return [*arguments, "--add-dir", str(scratch), *(word for line in overrides for word in ("-c", line))], {}


HOST = Codex()
