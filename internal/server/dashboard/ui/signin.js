import { signIn, takeLink } from './api.js';
import { prose } from './dom.js';

const field = document.querySelector('#token');
const problem = document.querySelector('#problem');

function complain(message) {
  problem.replaceChildren(...prose(message));
  problem.hidden = false;
}

async function enter(proof) {
  try {
    await signIn(proof);
    const page = await fetch('./');
    if (!page.ok) throw new Error('the browser did not keep the cookie; allow cookies for this address');
    history.replaceState(null, '');
    location.reload();
  } catch (error) {
    complain(error.message);
    field.select();
  }
}

function followLink() {
  const link = takeLink();
  if (link) enter({ link });
}

document.querySelector('form').onsubmit = (event) => {
  event.preventDefault();
  enter({ token: field.value.trim() });
};
if (history.state?.reason) complain(history.state.reason);
addEventListener('hashchange', followLink);
followLink();
