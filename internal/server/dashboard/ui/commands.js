// Buttons that change things, and the dialog that confirms what they will touch.

import { adjust } from './address.js';
import { runCommand } from './api.js';
import { h, patch, prose, rememberFocus } from './dom.js';
import { refreshAll } from './follow.js';
import { number, plural } from './format.js';
import { button, code, facts, toast } from './widgets.js';

// After a command's button is pressed, the whole page ignores clicks for this long. The second click
// of a pair would otherwise land on whatever the first has put there.
const clickPause = 600;

let pauseTimer;

function pauseClicks() {
  document.body.classList.add('paused');
  clearTimeout(pauseTimer);
  pauseTimer = setTimeout(() => document.body.classList.remove('paused'), clickPause);
}

addEventListener('click', (event) => {
  const searches = event.target.type === 'submit'; // Enter in a search field counts as such a click.
  if (searches || !document.body.classList.contains('paused')) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

// guardedButton acts once for a double click, however slow that is.
function guardedButton(label, act, kind) {
  const onclick = (event) => {
    if (event.detail > 1) return;
    pauseClicks();
    act();
  };
  return button(label, act && onclick, kind);
}

// report shows the message that work returns, or its error.
async function report(work) {
  try {
    toast('good', await work());
  } catch (error) {
    const unsure = error.code === 'no_answer';
    toast('bad', unsure ? 'The command was cut off, and may have been done in part or in full' : error.message);
  }
  refreshAll();
}

// orderButton runs work with no question. It is for orders that do no harm if repeated. Without work it is disabled.
export function orderButton(label, work, kind) {
  return guardedButton(label, work && (() => report(work)), kind);
}

// Dialog is a modal question. Closing it aborts its signal.
class Dialog {
  constructor() {
    const restoreFocus = rememberFocus();
    const closing = new AbortController();
    this.signal = closing.signal;
    this.element = h('dialog.card', { 'aria-labelledby': 'question' });
    this.element.addEventListener('close', () => {
      closing.abort();
      this.element.remove();
      restoreFocus();
    });
    document.body.append(this.element);
    this.show('Checking…');
    this.element.showModal();
  }

  // show keeps Cancel as the first button, so that it has the focus.
  show(title, content, confirm) {
    patch(this.element,
      h('h2', { id: 'question', 'aria-live': 'polite' }, title),
      h('div.stack', content),
      h('div.actions', guardedButton('Cancel', () => this.close()), confirm));
  }

  close() {
    this.element.close();
  }
}

// confirmButton asks first. prepare(dialog) finds out what would be touched, and returns
// {title, content, verb, work}, with no work if there is nothing to do.
export function confirmButton(label, prepare, kind = '') {
  const ask = async () => {
    const dialog = new Dialog();
    try {
      const { title, content, verb, work } = await prepare(dialog);
      const confirm = async () => {
        dialog.show(title, content, button(verb, null, `primary.${kind}`));
        await report(work);
        dialog.close();
      };
      pauseClicks(); // A click that was on its way cannot answer a question that has only now appeared.
      dialog.show(title, content, work && guardedButton(verb, confirm, `primary.${kind}`));
    } catch (error) {
      dialog.show('That cannot be done', h('p.reason.bad', prose(error.message)));
    }
  };
  return guardedButton(label, ask, kind);
}

const termLabels = {
  ids: 'Id', cause: 'Cause', sender: 'Sender', match: 'Text', where: 'Condition', since: 'Since', until: 'Until',
};

function describe(selection) {
  return facts(Object.entries(termLabels).map(([term, label]) => [label, code(selection[term])]));
}

// caveats says why a count may be less than the user expects.
export function caveats({ warning, condition_errors: failed, skipped }) {
  return [
    warning,
    failed > 0 && `The condition failed on ${number(failed)}, and they are left out`,
    skipped > 0 && `No queue takes ${number(skipped)} of them, and they are left out`,
  ].filter(Boolean);
}

function progress({ count, examined, total }, done) {
  return [h('p.muted', `${number(count)} ${done} so far`), total > 0 && h('progress', { value: examined, max: total })];
}

// selectionButton counts a selection, has the count confirmed, and then sends the command with the
// count's bound, so that it touches nothing that came later.
// A command is {route, verb, done, noun, effect, kind}. subject may say more about the selection.
export function selectionButton(label, command, selection, subject) {
  const { route, verb, done, noun, effect, kind } = command;
  const run = (dialog, title, participle, request) => {
    dialog.show(title);
    return runCommand(route, request, dialog.signal, (sofar) => dialog.show(title, progress(sofar, participle)));
  };
  return confirmButton(label, async (dialog) => {
    const counted = await run(dialog, 'Counting…', 'found', { ...selection, dry_run: true });
    const content = [subject, describe(selection), caveats(counted).map((text) => h('p.reason.warn', prose(text)))];
    if (counted.count === 0) return { title: `There is nothing to ${verb.toLowerCase()}`, content };
    const work = async () => {
      const result = await run(dialog, 'Working…', done.toLowerCase(), { ...selection, bound: counted.bound });
      adjust({ open: '' });
      return `${done} ${plural(result.count, noun)}`;
    };
    const title = `${verb} ${plural(counted.count, noun)}?`;
    return { title, content: [content, h('p.muted', prose(effect))], verb, work };
  }, kind);
}
