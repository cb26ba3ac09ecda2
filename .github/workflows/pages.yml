# Once, in the repository's settings: Pages > Build and deployment > Source > GitHub Actions.
name: pages

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions: {}

concurrency:
  group: pages
  cancel-in-progress: false

jobs:
  # Apart from publishing, so that the lessons and their packages run with no right to write.
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 75
    permissions:
      contents: read
      pages: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Get the site's address
        run: |
          url=$(gh api "repos/$GITHUB_REPOSITORY/pages" --jq .html_url)
          echo "SITE_URL=$url" >> "$GITHUB_ENV"
        env:
          GH_TOKEN: ${{ github.token }}
      - run: python start.py site --url "$SITE_URL"
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site

  publish:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5

  # Colab opens notebooks from a GitHub repository, but not from a web site.
  colab:
    needs: publish
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v7
        with:
          name: github-pages
          path: ${{ runner.temp }}
      - name: Commit the notebooks to the branch colab-notebooks
        run: |
          if git fetch --depth=1 origin colab-notebooks; then
            git switch --force-create colab-notebooks FETCH_HEAD
          else
            git switch --orphan colab-notebooks
          fi
          tar --extract --file="$RUNNER_TEMP/artifact.tar" --strip-components=2 --wildcards './colab/*.ipynb'
          git add -- '*.ipynb'
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git diff --cached --quiet || git commit --message="Update the notebooks to $GITHUB_SHA"
          git push origin colab-notebooks
