"""The pages about nodes and the folder."""

from orchestrator.web import folder_page, node_pages

PAGES = node_pages.PAGES | folder_page.PAGES
