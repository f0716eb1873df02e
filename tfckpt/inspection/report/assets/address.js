// The page's address holds the scope and the open tensor, so Back, a reload and a link all work.

const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function addressWith(changes) {
  const entries = Object.entries({ ...place(), ...changes }).filter(([, value]) => value != null);
  return `#${new URLSearchParams(entries)}`.replaceAll("%2F", "/");
}

function goTo(changes) {
  const address = addressWith(changes);
  if (address === addressWith({})) return;
  history.pushState({ cameFromHere: true }, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

const openTensor = (name) => goTo({ tensor: name });

// Closing a tensor undoes opening it, so that Back does not open it again.
function leaveTensor() {
  if (place().tensor === undefined) return;
  if (history.state?.cameFromHere) history.back();
  else history.replaceState(null, "", addressWith({ tensor: null }));
}

function tensorLink(name) {
  const link = element("a", "code", nameText(shortName(name)));
  link.href = addressWith({ scope: null, tensor: name });
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    openTensor(name);
  };
  return link;
}
