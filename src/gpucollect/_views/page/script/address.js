// All that the reader has chosen is in the address after the #, so links, Reload and Back work.

let address = new URLSearchParams(location.hash.slice(1));
const chosen = (name) => address.get(name) ?? "";

// Each change replaces a parameter's value or values. An empty one removes it.
function addressWith(changes, from = address) {
  const next = new URLSearchParams(from);
  for (const [name, value] of Object.entries(changes)) {
    next.delete(name);
    for (const one of [value].flat().filter(Boolean)) next.append(name, one);
  }
  return `#${String(next).replaceAll("%2F", "/")}`;
}

const link = (changes, ...children) => h("a", { href: addressWith(changes, "") }, children);
const savePlace = () => history.replaceState({ scrollY }, "");

function go(hash, { replace = false } = {}) {
  savePlace();
  const isSame = hash === addressWith({});
  history[replace || isSame ? "replaceState" : "pushState"]({ scrollY }, "", hash);
  address = new URLSearchParams(hash.slice(1));
}

// A row can be open by default, as a search's results are, so the address lists the exceptions.
const isOpen = (key, byDefault) => (byDefault ? !address.has("shut", key) : address.has("open", key));

function toggled(list, key) {
  const others = address.getAll(list).filter((one) => one !== key);
  return addressWith({ [list]: address.has(list, key) ? others : [...others, key] });
}
