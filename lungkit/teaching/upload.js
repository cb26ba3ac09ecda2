// Sends the chosen files to the kernel in chunks, each after the reply to the previous one.

const CHUNK_BYTES = 2 ** 20;

// Chunks are text, because some versions of Colab's widget manager drop a message's buffers.
const readAsBase64 = (blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });

function render({ model, el }) {
  const input = Object.assign(document.createElement("input"), { type: "file", multiple: true });
  const button = document.createElement("button");
  const status = document.createElement("span");
  input.style.display = "none";
  button.className = "jupyter-widgets jupyter-button widget-button";
  button.style.width = "auto";
  button.textContent = model.get("label");
  el.append(input, button, status);
  el.style.color = "var(--jp-content-font-color1)";

  let onReply = () => {};
  model.on("msg:custom", (reply) => onReply(reply));
  const sendRequest = (request) =>
    new Promise((resolve, reject) => {
      onReply = (reply) => (reply.error ? reject(new Error(reply.error)) : resolve());
      model.send(request);
    });

  async function uploadFiles(files) {
    const totalBytes = files.reduce((sum, file) => sum + file.size, 0);
    if (totalBytes > model.get("max_bytes")) {
      throw new Error(`over the limit of ${model.get("max_bytes") / 1e6} MB; type its path instead`);
    }
    let sentBytes = 0;
    await sendRequest({ action: "begin" });
    for (const file of files) {
      for (let start = 0; start === 0 || start < file.size; start += CHUNK_BYTES) {
        const chunk = file.slice(start, start + CHUNK_BYTES);
        await sendRequest({ action: "append", name: file.name, data: await readAsBase64(chunk) });
        sentBytes += chunk.size;
        status.textContent = ` ${Math.round((100 * sentBytes) / Math.max(totalBytes, 1))}%`;
      }
    }
    await sendRequest({ action: "end" });
  }

  button.onclick = () => input.click();
  input.onchange = async () => {
    if (!input.files.length) return;
    button.disabled = true;
    try {
      await uploadFiles([...input.files]);
      status.textContent = "";
    } catch (error) {
      status.textContent = ` Not uploaded: ${error.message}.`;
    }
    button.disabled = false;
    input.value = "";
  };
}

export default { render };
