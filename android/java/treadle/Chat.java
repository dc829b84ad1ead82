package treadle;

import java.util.function.Consumer;

/** A conversation. Any thread may call it, and calls other than {@link #cancel} take turns. */
public final class Chat implements AutoCloseable {
  /** In the order of treadle_finish_reason. */
  public enum Finish { STOP, LENGTH, CANCELLED }

  // As in treadle_generate_options. They start as the model's publisher advises, and each reply reads them anew.
  public volatile int maxTokens = -1;
  public volatile float temperature;
  public volatile int topK;
  public volatile float topP;
  public volatile float minP;
  public volatile float repeatPenalty;
  public volatile long seed = -1;

  private long handle;
  private final Object cancelling = new Object();
  private long cancellation; // of the reply under way; written under both locks

  Chat(long handle, double[] advised) {
    this.handle = handle;
    temperature = (float) advised[0];
    topK = (int) advised[1];
    topP = (float) advised[2];
    minP = (float) advised[3];
    repeatPenalty = (float) advised[4];
  }

  /**
   * Streams the reply to {@code onText}, on this thread, and returns at its end: so keep it off an app's main thread.
   * What {@code onText} throws ends the reply and reaches the caller.
   */
  public synchronized Finish send(String message, Consumer<String> onText) {
    long chat = idle();
    synchronized (cancelling) {
      cancellation = Native.createCancellation();
    }
    try {
      return Finish.values()[Native.send(chat, Native.bytes(message), maxTokens, temperature, topK, topP, minP,
          repeatPenalty, seed, cancellation, text -> onText.accept(Native.text(text)))];
    } finally {
      synchronized (cancelling) {
        Native.freeCancellation(cancellation);
        cancellation = 0;
      }
    }
  }

  /** Ends the reply that is under way, if any, and returns at once. The reply is kept as far as it got. */
  public void cancel() {
    synchronized (cancelling) {
      Native.cancel(cancellation);
    }
  }

  /** Forgets every turn, but not the system message. */
  public synchronized void reset() {
    Native.reset(idle());
  }

  /** Cancels a reply that is under way, and waits for its end. */
  @Override
  public void close() {
    cancel();
    synchronized (this) {
      if (handle != 0) Native.freeChat(idle());
      handle = 0;
    }
  }

  private long idle() {
    if (handle == 0) throw new IllegalStateException("the chat is closed");
    if (cancellation != 0) throw new IllegalStateException("onText cannot use the chat that called it, but to cancel");
    return handle;
  }
}
