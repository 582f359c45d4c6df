title: Compositional
author: The compositional contributors
copyright: "2026"
only_build_toc_files: true
# Without these, Sphinx crawls .venv although the table of contents does not list it.
exclude_patterns: [".*", "**/.*", "_build", "build"]

execute:
  # `make book` executes the chapters first, with tools/execute.py, and stops at a failing cell.
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [colon_fence, dollarmath]

sphinx:
  extra_extensions: [compositional.display.sphinx, sphinx-mathjax-offline]
  config:
    html_context: {default_mode: auto}
    html_theme_options:
      navbar_persistent: [] # Or the theme adds a second header, with a second search box.
      use_download_button: false # A chapter offers a copy of itself that runs alone.
    html_copy_source: false
    html_show_search_summary: false # It fetches each page, which a browser refuses from disk.
    copybutton_exclude: .linenos, .gp, .go # Prompts and output.
    myst_heading_anchors: 4
    nb_render_markdown_format: myst
    nb_merge_streams: true
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
