"""An ADK agent that says nothing, so that a run stores the user's message alone."""

from google.adk.agents import BaseAgent


class Silent(BaseAgent):
    async def _run_async_impl(self, context):
        for event in ():
            yield event


root_agent = Silent(name="chat")
