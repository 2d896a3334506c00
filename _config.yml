title: Standard explanations
author: the asgm developers
copyright: "2026"

# Papermill runs the notebooks; the site only shows their outputs.
execute:
  execute_notebooks: "off"

bibtex_bibfiles: [book/references.bib]

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

launch_buttons:
  notebook_interface: ""

sphinx:
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - sphinx-mathjax-offline
  config:
    include_patterns: ["book/**", "notebooks/*.ipynb"]
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_show_search_summary: false  # summaries are fetched, which a file:// page may not do
    myst_heading_anchors: 3
    nb_render_markdown_format: myst
    bibtex_reference_style: author_year
    autodoc_member_order: bysource
    autodoc_typehints: description
    autodoc_typehints_description_target: documented
    autodoc_preserve_defaults: true
    napoleon_use_ivar: true
    # Other libraries' types cannot be linked without the network.
    nitpick_ignore_regex: [["py:(class|obj|exc|data)", ".*"]]
